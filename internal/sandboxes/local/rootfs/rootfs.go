// Package rootfs makes the folders that sandboxes have for /. Each is a copy that never changes, so that a paused
// sandbox finds its files as they were.
package rootfs

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/headway-gateway/headway/internal/digest"
	"github.com/headway-gateway/headway/internal/gvisor"
)

// AgentPath is where a sandbox has its agent.
const AgentPath = "/.headway/sandbox-agent"

const userID = 1000

// publicSettings are what the programs in /usr need of /etc, and hold no secrets. Only what all may read is copied.
var publicSettings = []string{
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/os-release", "/etc/protocols", "/etc/services", "/etc/mime.types",
	"/etc/fonts", "/etc/matplotlibrc", "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
}

// A Source is a folder or an OCI image. With neither, it is a frame for this machine's own system folders.
type Source struct{ Folder, Image string }

func (s Source) String() string { return cmp.Or(s.Folder, s.Image, "this machine's /usr") }

// IsRemote reports whether it is in a registry.
func (s Source) IsRemote() bool { return s.Image != "" && !filepath.IsAbs(s.Image) }

// Shared lists the folders of this machine that must be mounted in the root.
func (s Source) Shared() (folders []string) {
	if s != (Source{}) {
		return nil
	}
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64", "/sbin"} {
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			folders = append(folders, path)
		}
	}
	return folders
}

// Edition returns a text that changes whenever what Build would make does.
func (s Source) Edition(ctx context.Context) (string, error) {
	switch {
	case s.IsRemote():
		return digestInRegistry(ctx, s.Image)
	case s != Source{}:
		return digest.Stamp(ctx, cmp.Or(s.Folder, s.Image))
	}
	edition := fmt.Sprint(gvisor.Links())
	for _, path := range publicSettings {
		stamp, _ := digest.Stamp(ctx, path) // most machines lack some
		edition += stamp
	}
	return edition, context.Cause(ctx)
}

// Build makes the folder dir, with a copy of the agent, and returns the environment that an image asks for.
func (s Source) Build(ctx context.Context, edition, agent, dir string) (env []string, err error) {
	t, err := newTree(dir)
	if err != nil {
		return nil, err
	}
	switch {
	case s.Folder != "":
		err = t.copyFrom(ctx, s.Folder, "/", everything)
	case s.Image != "":
		scratch := dir + ".image"
		defer func() { _ = os.RemoveAll(scratch) }()
		image, err := openImage(ctx, s.Image, edition, scratch)
		if err != nil {
			return nil, err
		}
		if env, err = t.unpackImage(ctx, image); err != nil {
			return nil, err
		}
	default:
		err = t.frameSystem(ctx)
	}
	if err != nil {
		return nil, err
	}
	return env, errors.Join(t.furnish(), t.copyFrom(ctx, agent, AgentPath, everything))
}

func everything(fs.FileInfo) bool { return true }

func (t *tree) frameSystem(ctx context.Context) error {
	var errs []error
	links := gvisor.Links()
	for _, path := range slices.Sorted(maps.Keys(links)) {
		errs = append(errs, t.add(path, tar.Header{Typeflag: tar.TypeSymlink, Linkname: links[path]}, ""))
	}
	for _, path := range publicSettings {
		if _, err := os.Stat(path); err == nil {
			errs = append(errs, t.copyFrom(ctx, path, path, func(info fs.FileInfo) bool { return info.Mode()&0o004 != 0 }))
		}
	}
	return errors.Join(errs...)
}

// furnish adds what programs take for granted.
func (t *tree) furnish() error {
	const open = 0o1777
	file := tar.Header{Typeflag: tar.TypeReg, Mode: 0o644}
	folder := func(mode int64, owner int) tar.Header {
		return tar.Header{Typeflag: tar.TypeDir, Mode: mode, Uid: owner, Gid: owner}
	}
	return errors.Join(
		t.add("/etc/passwd", file, t.withUser("/etc/passwd", "root:x:0:0:root:/root:/bin/sh", "user:x:1000:1000::/home/user:/bin/bash")),
		t.add("/etc/group", file, t.withUser("/etc/group", "root:x:0:", "user:x:1000:")),
		t.add("/etc/hosts", file, "127.0.0.1 localhost sandbox\n::1 localhost\n"),
		t.add("/home/user", folder(0o755, userID), ""),
		t.add("/root", folder(0o700, 0), ""),
		t.add("/var/tmp", folder(open, 0), ""),
		t.add("/tmp", folder(open, 0), ""),
		// runsc would cover an empty /tmp with a file system that the limit on disk does not bound.
		t.add("/tmp/.keep", file, ""),
	)
}

func (t *tree) add(name string, header tar.Header, contents string) error {
	at, err := t.place(name)
	if err != nil {
		return err
	}
	header.Size, header.ModTime = int64(len(contents)), time.Now()
	return t.put(at, &header, strings.NewReader(contents))
}

// withUser returns a list of accounts in which the user has taken the place of any with its name or number.
func (t *tree) withUser(name, byDefault, user string) string {
	const longest = 1 << 20
	list := byDefault
	if at, err := securejoin.SecureJoin(t.dir, name); err == nil {
		if info, err := os.Lstat(at); err == nil && info.Mode().IsRegular() && info.Size() <= longest {
			text, _ := os.ReadFile(at) // it was just written
			list = string(text)
		}
	}
	lines := slices.DeleteFunc(strings.Split(list, "\n"), func(line string) bool {
		fields := strings.Split(line, ":")
		return len(fields) < 3 || fields[0] == "user" || fields[2] == fmt.Sprint(userID)
	})
	return strings.Join(append(lines, user, ""), "\n")
}
