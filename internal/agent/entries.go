//go:build linux

package agent

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const mostEntries = 50_000

type pathRequest struct {
	Path      string
	Depth     int
	Recursive bool

	resolved string
}

// An entry is what the SDKs learn of a file. A link has the type and mode of what it leads to, if that exists.
type entry struct {
	Name          string    `json:"name"`
	Type          string    `json:"type"`
	Path          string    `json:"path"`
	Size          int64     `json:"size,string"`
	Mode          uint32    `json:"mode"`
	Permissions   string    `json:"permissions"`
	Owner         string    `json:"owner"`
	Group         string    `json:"group"`
	ModifiedTime  time.Time `json:"modifiedTime"`
	SymlinkTarget string    `json:"symlinkTarget,omitempty"`
}

// A describer reads the accounts' names once for a whole listing.
type describer struct{ users, groups names }

func newDescriber() describer { return describer{readNames("/etc/passwd"), readNames("/etc/group")} }

func (d describer) describe(path string) (e entry, isFolder bool, err error) {
	info, err := os.Lstat(path)
	if err != nil {
		return entry{}, false, err
	}
	owner, mode := info.Sys().(*syscall.Stat_t), info.Mode()
	e = entry{
		Name: filepath.Base(path), Type: "FILE_TYPE_FILE", Path: path, Size: info.Size(), Permissions: mode.String(),
		Owner: d.users.of(owner.Uid), Group: d.groups.of(owner.Gid), ModifiedTime: info.ModTime().UTC(),
	}
	if year := e.ModifiedTime.Year(); year < 1 || year > 9999 { // JSON has no other years
		e.ModifiedTime = time.Unix(0, 0).UTC()
	}
	if mode&fs.ModeSymlink != 0 {
		e.SymlinkTarget, _ = os.Readlink(path)
		if target, err := os.Stat(path); err == nil {
			mode = target.Mode()
		}
	}
	if e.Mode = uint32(mode.Perm()); mode.IsDir() {
		e.Type = "FILE_TYPE_DIRECTORY"
	}
	return e, info.IsDir(), nil
}

// onPath makes a call of an operation, which gets the path resolved and runs with the caller's rights.
func onPath(a *agent, operation func(pathRequest) (object, error)) func(*http.Request, pathRequest) (object, error) {
	return func(r *http.Request, request pathRequest) (answer object, err error) {
		who, err := a.accounts.of(r)
		if err != nil {
			return nil, err
		}
		request.resolved = who.resolve(request.Path)
		err = who.do(func() (err error) {
			answer, err = operation(request)
			return err
		})
		return answer, err
	}
}

func stat(request pathRequest) (object, error) {
	e, _, err := newDescriber().describe(request.resolved)
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, notFound.errorf("%v", err)
	}
	return object{"entry": e}, err
}

func makeDir(request pathRequest) (object, error) {
	if info, err := os.Stat(request.resolved); err == nil && info.IsDir() {
		return nil, alreadyExists.errorf("the folder %s exists", request.resolved)
	}
	if err := os.MkdirAll(request.resolved, 0o755); err != nil {
		return nil, err
	}
	return stat(request)
}

func remove(request pathRequest) (object, error) {
	if request.Path == "" { // which elsewhere means the home
		return nil, invalid.errorf("the call names nothing to remove")
	}
	return object{}, os.RemoveAll(request.resolved)
}

func (a *agent) move(r *http.Request, request struct{ Source, Destination string }) (answer object, err error) {
	who, err := a.accounts.of(r)
	if err != nil {
		return nil, err
	}
	if request.Source == "" || request.Destination == "" {
		return nil, invalid.errorf("a move needs a source and a destination")
	}
	from, to := who.resolve(request.Source), who.resolve(request.Destination)
	err = who.do(func() (err error) {
		if _, err := os.Lstat(from); err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
			return err
		}
		if err := os.Rename(from, to); err != nil {
			return err
		}
		answer, err = stat(pathRequest{resolved: to})
		return err
	})
	return answer, err
}

func listDir(request pathRequest) (object, error) {
	l := listing{describer: newDescriber(), entries: []entry{}}
	err := l.add(request.resolved, max(1, request.Depth))
	return object{"entries": l.entries}, err
}

type listing struct {
	describer
	entries []entry
}

// add follows no links below the folder, and leaves out what vanishes meanwhile or lies in a folder that is closed to the caller.
func (l *listing) add(folder string, depth int) error {
	file, err := os.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	children, err := file.Readdirnames(mostEntries + 1)
	closeAll(file)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	slices.Sort(children)
	for _, name := range children {
		if len(l.entries) == mostEntries {
			return invalid.errorf("the listing has more than %d entries: ask for less depth or a smaller folder", mostEntries)
		}
		e, isFolder, err := l.describe(filepath.Join(folder, name))
		if err == nil {
			l.entries = append(l.entries, e)
		}
		if isFolder && depth > 1 {
			err = l.add(e.Path, depth-1)
		}
		if err != nil && !isAny(err, fs.ErrNotExist, fs.ErrPermission) {
			return err
		}
	}
	return nil
}
