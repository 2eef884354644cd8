package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"
)

const manifestName = "manifest.json"

// A manifest vouches for the checkpoint beside it, which runsc hardly checks.
type manifest struct {
	// Sums are XXH3's, by file. A template that a snapshot would not start faster has none, and no files.
	Sums map[string]string `json:"sums"`
}

// seal puts a checkpoint on the disk for good, with its manifest.
func seal(ctx context.Context, dir string) error {
	sums, err := sumsOf(ctx, dir)
	if err != nil {
		return err
	}
	return errors.Join(save(filepath.Join(dir, manifestName), manifest{sums}), syncTree(dir))
}

// verify reads a whole checkpoint.
func verify(ctx context.Context, dir string) (manifest, error) {
	m, err := load[manifest](filepath.Join(dir, manifestName))
	if err != nil {
		return m, err
	}
	sums, err := sumsOf(ctx, dir)
	if err == nil && !maps.Equal(sums, m.Sums) {
		err = fmt.Errorf("%s is damaged", dir)
	}
	return m, err
}

func sumsOf(ctx context.Context, dir string) (map[string]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sums := map[string]string{}
	for _, entry := range entries {
		if entry.Name() == manifestName {
			continue
		}
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		hash := xxh3.New()
		_, err = io.Copy(hash, file)
		if err := errors.Join(err, file.Close(), context.Cause(ctx)); err != nil {
			return nil, err
		}
		sums[entry.Name()] = fmt.Sprintf("%x", hash.Sum128().Bytes())
	}
	return sums, nil
}
