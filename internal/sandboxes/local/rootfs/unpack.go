package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// A tree is a folder being filled, which nothing else writes to. Its links are followed as if it were /.
type tree struct {
	dir string
	// files and bytes are how much more it may take.
	files, bytes int64
	noSymlinks   bool
}

const mostFiles, mostBytes = 2_000_000, 32 << 30

var errTooLarge = fmt.Errorf("it has over %d files or %d GiB", mostFiles, mostBytes>>30)

func newTree(dir string) (*tree, error) {
	return &tree{dir: dir, files: mostFiles, bytes: mostBytes}, errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755))
}

// place returns where a name lies on this machine. A link at its very end is not followed.
func (t *tree) place(name string) (string, error) {
	folder, last := path.Split(path.Clean("/" + name))
	folder, err := securejoin.SecureJoin(t.dir, folder)
	return filepath.Join(folder, last), err
}

// unpack applies a tar archive, which may be an image's layer with marks that delete from earlier ones.
func (t *tree) unpack(ctx context.Context, archive io.Reader) error {
	fresh := map[string]bool{}
	for entries := tar.NewReader(archive); ctx.Err() == nil; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if t.files--; t.files < 0 {
			return errTooLarge
		}
		at, err := t.place(header.Name)
		if err != nil {
			return err
		}
		switch gone, isMark := strings.CutPrefix(filepath.Base(at), ".wh."); {
		case !isMark:
			err = t.put(at, header, entries)
			for ; at != t.dir && !fresh[at]; at = filepath.Dir(at) {
				fresh[at] = true
			}
		case gone == ".wh..opq":
			err = removeEarlier(filepath.Dir(at), fresh)
		case gone == "" || gone == "." || gone == "..":
			err = errors.New("it deletes no file")
		case !fresh[filepath.Join(filepath.Dir(at), gone)]:
			err = os.RemoveAll(filepath.Join(filepath.Dir(at), gone))
		}
		if err != nil {
			return fmt.Errorf("%q: %w", header.Name, err)
		}
	}
	return context.Cause(ctx)
}

func removeEarlier(folder string, fresh map[string]bool) error {
	entries, _ := os.ReadDir(folder) // if it is missing, nothing is in it
	var errs []error
	for _, entry := range entries {
		if at := filepath.Join(folder, entry.Name()); !fresh[at] {
			errs = append(errs, os.RemoveAll(at))
		} else if entry.IsDir() {
			errs = append(errs, removeEarlier(at, fresh))
		}
	}
	return errors.Join(errs...)
}

// put makes one file in place of what was there. It leaves out devices, pipes and set-ID bits.
func (t *tree) put(at string, header *tar.Header, contents io.Reader) error {
	if at == t.dir || t.noSymlinks && header.Typeflag == tar.TypeSymlink {
		return nil
	}
	if err := makeFolders(filepath.Dir(at)); err != nil {
		return err
	}
	old, err := os.Lstat(at)
	stays := err == nil && old.IsDir() && header.Typeflag == tar.TypeDir
	if err == nil && !stays {
		if err := os.RemoveAll(at); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		err = makeFolders(at)
	case tar.TypeReg, tar.TypeGNUSparse:
		err = t.fill(at, header, contents)
	case tar.TypeSymlink:
		return os.Symlink(header.Linkname, at)
	case tar.TypeLink:
		original, err := t.place(header.Linkname)
		if err != nil {
			return err
		}
		return os.Link(original, at)
	default:
		return nil
	}
	if err == nil && os.Geteuid() == 0 {
		err = os.Lchown(at, header.Uid, header.Gid)
	}
	if err != nil {
		return err
	}
	return os.Chmod(at, header.FileInfo().Mode()&(fs.ModePerm|fs.ModeSticky))
}

func (t *tree) fill(at string, header *tar.Header, contents io.Reader) error {
	if t.bytes -= header.Size; t.bytes < 0 {
		return errTooLarge
	}
	file, err := os.OpenFile(at, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, contents, header.Size)
	// Python trusts its compiled files only while their sources keep their times.
	return errors.Join(err, file.Close(), os.Chtimes(at, header.ModTime, header.ModTime))
}

// makeFolders is os.MkdirAll for all to read, whatever the umask.
func makeFolders(at string) error {
	if _, err := os.Lstat(at); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolders(filepath.Dir(at)); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(at, 0o755), os.Chmod(at, 0o755))
}

// copyFrom copies what is at and below a path of this machine to a name. It leaves out what does not pass.
func (t *tree) copyFrom(ctx context.Context, from, name string, passes func(fs.FileInfo) bool) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	return filepath.Walk(from, func(source string, info fs.FileInfo, err error) error {
		if t.files--; t.files < 0 {
			return errTooLarge
		}
		switch {
		case err != nil || ctx.Err() != nil:
			return errors.Join(err, context.Cause(ctx))
		case passes(info) && info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) == 0:
			return t.copyOne(source, info, name+strings.TrimPrefix(source, from))
		case info.IsDir():
			return filepath.SkipDir
		}
		return nil
	})
}

func (t *tree) copyOne(source string, info fs.FileInfo, name string) error {
	target, _ := os.Readlink(source) // most are no links
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	at, err := t.place(name)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return t.put(at, header, nil)
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return t.put(at, header, file)
}
