package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
)

var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

type readerUntil struct {
	ctx context.Context
	io.Reader
}

func (r readerUntil) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	return r.Reader.Read(p)
}

// copySummed returns the sum and size of what it copied.
func copySummed(ctx context.Context, to io.Writer, from io.Reader) (sum, int64, error) {
	hash, buffer := sha256.New(), buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	size, err := io.CopyBuffer(io.MultiWriter(hash, to), readerUntil{ctx, from}, buffer[:])
	return sum(hash.Sum(nil)), size, err
}

func copyFile(ctx context.Context, to io.Writer, path string) (sum, int64, error) {
	from, err := os.Open(path)
	if err != nil {
		return sum{}, 0, err
	}
	defer func() { _ = from.Close() }()
	return copySummed(ctx, to, from)
}

// writeWhole leaves the old file or the whole new one, whenever the process or the machine stops.
func writeWhole(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }() // it is gone if all went well
	if err := errors.Join(write(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

func writeText(path, text string) error {
	return writeWhole(path, func(w io.Writer) error {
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
