package gvisor

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// endsWithThread keeps a runsc from finishing a start that nobody knows of. The sandbox itself is not affected.
func endsWithThread() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

func deviceNumbers(path string) (major, minor int64, err error) {
	var stat unix.Stat_t
	err = unix.Stat(path, &stat)
	return int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev)), err
}
