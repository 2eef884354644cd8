package snapshot

import (
	"errors"
	"io"
	"os"

	"github.com/headway-gateway/headway/internal/storage"
)

func writeText(path, text string) error {
	return storage.WriteFile(path, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

func syncFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
