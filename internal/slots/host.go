package slots

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/headway-gateway/headway/internal/digest"
)

// A Host is the machine of an engine, whose slot files never leave it by themselves.
type Host interface {
	// Put leaves no file unless write succeeds, having written size bytes.
	Put(ctx context.Context, name string, size int64, write func(io.Writer) error) error
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// Remove is content if there is no such file.
	Remove(ctx context.Context, name string) error
	// Digest names the bytes of a GGUF file, with all its parts if it is split.
	Digest(ctx context.Context, path string) (string, error)
}

// Files lie in the engine's folder only while they pass through, under names that cannot be guessed.
var passingPattern = regexp.MustCompile(`^headway-[A-Z2-7]{26}\.slot$`)

func newPassingName() string { return "headway-" + newID() + fileSuffix }

// ErrForeign is for a file that a Folder has no business with.
var ErrForeign = errors.New("it is neither a slot file of a gateway nor a GGUF file")

// A Folder is a Host on this machine.
type Folder struct {
	// Dir is the engine's --slot-save-path.
	Dir     string
	Digests *digest.Cache
}

func (f Folder) open(name string, flags int) (*os.File, error) {
	if !passingPattern.MatchString(name) {
		return nil, ErrForeign
	}
	root, err := os.OpenRoot(f.Dir) // the engine may write there, links too
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	return root.OpenFile(name, flags, 0o644) // it may also be another user, so the folder's mode has to guard
}

// Put needs no draft, since the engine learns of the name only afterwards.
func (f Folder) Put(ctx context.Context, name string, _ int64, write func(io.Writer) error) error {
	to, err := f.open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if err = errors.Join(write(to), to.Close(), ctx.Err()); err != nil {
		_ = f.Remove(ctx, name) // or else Sweep does
	}
	return err
}

// Open is for Host.
func (f Folder) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return f.open(name, os.O_RDONLY)
}

// Remove is for Host.
func (f Folder) Remove(_ context.Context, name string) error {
	if !passingPattern.MatchString(name) {
		return ErrForeign
	}
	return unlessMissing(os.Remove(filepath.Join(f.Dir, name)))
}

// Sweep deletes what a gateway has left behind, as after its crash.
func (f Folder) Sweep() {
	entries, _ := os.ReadDir(f.Dir) // its users report a folder that is amiss
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > transferLimit {
			_ = f.Remove(context.Background(), entry.Name())
		}
	}
}

var firstPartPattern = regexp.MustCompile(`^(.*)-00001-of-(\d{5})\.gguf$`)

// Digest is for Host.
func (f Folder) Digest(ctx context.Context, path string) (string, error) {
	parts := []string{path}
	if found := firstPartPattern.FindStringSubmatch(path); found != nil {
		count, _ := strconv.Atoi(found[2])
		for n := 2; n <= count; n++ {
			parts = append(parts, fmt.Sprintf("%s-%05d-of-%s.gguf", found[1], n, found[2]))
		}
	}
	var sums []byte
	for _, part := range parts {
		if err := checkGGUF(part); err != nil {
			return "", err
		}
		sum, err := f.Digests.Contents(ctx, part)
		if err != nil {
			return "", err
		}
		sums = append(sums, sum[:]...)
	}
	return joinSums(sums), nil
}

// joinSums leaves a single sum as it is, so that sha256sum can confirm it.
func joinSums(sums []byte) string {
	if len(sums) != sha256.Size {
		whole := sha256.Sum256(sums)
		sums = whole[:]
	}
	return "sha256:" + hex.EncodeToString(sums)
}

func checkGGUF(path string) error {
	if info, err := os.Stat(path); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return ErrForeign
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var start [4]byte
	if readExactly(file, start[:]) != nil || string(start[:]) != "GGUF" {
		return ErrForeign
	}
	return nil
}
