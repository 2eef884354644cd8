//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const userID = 1000

type account struct {
	name, home string
	// id is both its user's and its group's. It is zero for the agent's own, which needs no switch.
	id int
}

// accounts are those that a call may name. An agent that is not root has only itself, under the name "user".
type accounts struct {
	user   account
	isRoot bool
}

func findAccounts() accounts {
	if os.Geteuid() == 0 {
		return accounts{user: account{"user", "/home/user", userID}, isRoot: true}
	}
	home := os.Getenv("HOME")
	if unix.Access(home, unix.W_OK) != nil {
		home = os.TempDir()
	}
	return accounts{user: account{name: "user", home: home}}
}

// of returns the account that a call names: in its query for /files, and elsewhere as a user without a password.
func (a accounts) of(r *http.Request) (account, error) {
	basic, _, _ := r.BasicAuth()
	switch name := cmp.Or(r.URL.Query().Get("username"), basic, "user"); {
	case name == "user":
		return a.user, nil
	case name == "root" && a.isRoot:
		return account{name: "root", home: "/root"}, nil
	case name == "root":
		return account{}, denied.errorf("this sandbox does not run as root, so nothing in it can")
	default:
		return account{}, unauthenticated.errorf("there is no user %q: name user or root", name)
	}
}

// settle gives the user a home and a name, which most images lack.
func (who account) settle() error {
	if who.id == 0 {
		return nil
	}
	if _, err := os.Stat(who.home); err != nil {
		if err := os.MkdirAll(who.home, 0o755); err != nil {
			return err
		}
		if err := os.Chown(who.home, who.id, who.id); err != nil {
			return err
		}
	}
	if os.Getpid() == 1 { // otherwise these files may be a real machine's
		enrol("/etc/passwd", fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash", who.name, who.id, who.id, who.home))
		enrol("/etc/group", fmt.Sprintf("%s:x:%d:", who.name, who.id))
	}
	return nil
}

// enrol does what it can, since nearly all programs run without a name.
func enrol(path, line string) {
	if _, known := readNames(path)[userID]; known {
		return
	}
	if old, err := os.ReadFile(path); err == nil {
		_ = os.WriteFile(path, []byte(strings.TrimSpace(string(old))+"\n"+line+"\n"), 0o644)
	}
}

// names are those of /etc/passwd or /etc/group.
type names map[uint32]string

func readNames(path string) names {
	found := names{}
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 {
			if id, err := strconv.ParseUint(fields[2], 10, 32); err == nil {
				found[uint32(id)] = fields[0]
			}
		}
	}
	return found
}

func (n names) of(id uint32) string { return cmp.Or(n[id], strconv.FormatUint(uint64(id), 10)) }

// resolve reads a path as a shell in the account's home would.
func (who account) resolve(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = "." + path[1:]
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(who.home, path)
}

// do calls f with the account's rights, so that the kernel checks them and gives it what f creates.
func (who account) do(f func() error) error {
	if who.id == 0 {
		return f()
	}
	return withIDs(0, who.id, f)
}

// counted calls f with the agent's rights but the account's real ids, by which processes are counted.
func (who account) counted(f func() error) error {
	if who.id == 0 {
		return f()
	}
	return withIDs(who.id, 0, f)
}

// withIDs changes one thread's ids while f runs on it. The wrappers in package syscall would change those of all.
func withIDs(realID, effectiveID int, f func() error) error {
	runtime.LockOSThread()
	defer func() {
		// A thread that is left locked ends with its goroutine, and so takes its ids with it.
		if setIDs(unix.SYS_SETRESUID, 0, 0) == nil && setIDs(unix.SYS_SETRESGID, 0, 0) == nil {
			runtime.UnlockOSThread()
		}
	}()
	for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
		if err := setIDs(call, realID, effectiveID); err != nil {
			return fmt.Errorf("the agent cannot act as the user, for which it needs CAP_SETUID and CAP_SETGID: %w", err)
		}
	}
	return f()
}

func setIDs(call uintptr, realID, effectiveID int) error {
	if _, _, errno := unix.RawSyscall(call, uintptr(realID), uintptr(effectiveID), 0); errno != 0 {
		return errno
	}
	return nil
}
