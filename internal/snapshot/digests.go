package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const digestsVersion = 1

// A tree is a file or a folder at one moment.
type tree struct {
	Version int
	Path    string
	// Digest covers names, modes, contents and links' targets, so it is the same on every machine. Stamp is this one's own.
	Digest, Stamp string
}

type sum = [sha256.Size]byte

// digests keeps a file for each tree: the tree, and then the sum of each file in it by stamp. So only changed files are
// read again, and a start needs only the first few bytes. The files are a cache, and one that makes no sense is ignored.
type digests struct {
	dir string

	mu    sync.Mutex
	turns map[string]chan struct{} // by path, so that two callers do not both read a model
}

func newDigests(stateDir string) *digests {
	return &digests{dir: filepath.Join(stateDir, "digests"), turns: map[string]chan struct{}{}}
}

func (d *digests) cacheOf(path string) string {
	return filepath.Join(d.dir, strings.TrimPrefix(digestOf(path), "sha256:")[:32])
}

// recall returns the tree as it was last measured.
func (d *digests) recall(_ context.Context, path string) (tree, error) {
	if t, ok := d.load(path, nil); ok {
		return t, nil
	}
	return tree{}, fmt.Errorf("%s has not been digested yet", path)
}

func (d *digests) load(path string, sums *map[stamp]sum) (t tree, ok bool) {
	cache, err := os.Open(d.cacheOf(path))
	if err != nil {
		return tree{}, false
	}
	defer func() { _ = cache.Close() }()
	decoder := gob.NewDecoder(cache)
	ok = decoder.Decode(&t) == nil && t.Version == digestsVersion && t.Path == path && (sums == nil || decoder.Decode(sums) == nil)
	return t, ok
}

func (d *digests) takeTurn(ctx context.Context, path string) (done func(), err error) {
	d.mu.Lock()
	if d.turns[path] == nil {
		d.turns[path] = make(chan struct{}, 1)
	}
	turn := d.turns[path]
	d.mu.Unlock()
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// measure returns the tree as it is. Stamps are taken before contents, so a write in between shows at the next look.
func (d *digests) measure(ctx context.Context, path string) (tree, error) {
	done, err := d.takeTurn(ctx, path)
	if err != nil {
		return tree{}, err
	}
	defer done()
	files, err := walk(ctx, path)
	if err != nil {
		return tree{}, err
	}
	t := tree{Version: digestsVersion, Path: path, Stamp: stampOf(files)}
	if last, ok := d.load(path, nil); ok && last.Stamp == t.Stamp {
		return last, nil
	}
	var known map[stamp]sum
	if _, ok := d.load(path, &known); !ok {
		known = nil
	}
	sums, err := sumFiles(ctx, path, files, known)
	if err != nil {
		return tree{}, err
	}
	whole, byStamp := sha256.New(), make(map[stamp]sum, len(files))
	for i, f := range files {
		_, _ = fmt.Fprintf(whole, "%q %o %x\n", f.name, f.mode, sums[i]) // a hash takes all
		byStamp[f.stamp] = sums[i]
	}
	t.Digest = "sha256:" + hex.EncodeToString(whole.Sum(nil))
	return t, writeWhole(d.cacheOf(path), func(w io.Writer) error {
		encoder := gob.NewEncoder(w)
		return errors.Join(encoder.Encode(t), encoder.Encode(byStamp))
	})
}

func sumFiles(ctx context.Context, root string, files []file, known map[stamp]sum) ([]sum, error) {
	if err := settle(ctx, files); err != nil {
		return nil, err
	}
	sums := make([]sum, len(files))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(min(8, max(1, runtime.GOMAXPROCS(0)/2))) // the rest is for requests
	for i, f := range files {
		var ok bool
		if sums[i], ok = known[f.stamp]; ok {
			continue
		}
		readers.Go(func() (err error) {
			switch {
			case f.is(unix.S_IFREG):
				sums[i], _, err = copyFile(ctx, io.Discard, root+f.name)
			case f.is(unix.S_IFLNK):
				var target string
				target, err = os.Readlink(root + f.name)
				sums[i] = sha256.Sum256([]byte(target))
			}
			return err
		})
	}
	return sums, readers.Wait()
}
