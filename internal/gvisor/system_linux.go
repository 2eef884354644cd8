package gvisor

import (
	"errors"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// endsWithThread keeps a runsc from finishing a start that nobody knows of. The sandbox itself is not affected.
func endsWithThread() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// startHeld starts the command, and holds it before its first instruction while adopt runs. The thread must be locked.
func startHeld(command *exec.Cmd, adopt func(pid int) error) error {
	command.SysProcAttr.Ptrace = true
	if err := command.Start(); err != nil {
		return err
	}
	pid := command.Process.Pid
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err == nil {
		err = adopt(pid)
	}
	if err == nil {
		err = unix.PtraceDetach(pid)
	}
	if err != nil {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	return err
}

func deviceNumbers(path string) (major, minor int64, err error) {
	var stat unix.Stat_t
	err = unix.Stat(path, &stat)
	return int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev)), err
}
