package digest

import (
	"context"
	"crypto/sha256"
	"io"
	"os"
	"sync"
)

// A Sum is the SHA-256 of a file's bytes.
type Sum = [sha256.Size]byte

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

func copySummed(ctx context.Context, to io.Writer, from io.Reader) (Sum, int64, error) {
	hash, buffer := sha256.New(), buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	size, err := io.CopyBuffer(io.MultiWriter(hash, to), readerUntil{ctx, from}, buffer[:])
	return Sum(hash.Sum(nil)), size, err
}

// CopyFile returns the sum and size of what it copied.
func CopyFile(ctx context.Context, to io.Writer, path string) (Sum, int64, error) {
	from, err := os.Open(path)
	if err != nil {
		return Sum{}, 0, err
	}
	defer func() { _ = from.Close() }()
	return copySummed(ctx, to, from)
}
