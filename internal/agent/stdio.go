//go:build linux

package agent

import (
	"cmp"
	"io"
	"os"
	"syscall"
	"unsafe"
)

// A rawPipe makes its system calls behind the scheduler's back, which is safe since they never block. Under gVisor each
// call is so slow that the scheduler would otherwise wake two more threads for it, and a claim would take twice the CPU.
type rawPipe struct{ syscall.RawConn }

// Stdio returns the standard input and output, which must be pipes or sockets.
func Stdio() (io.Reader, io.Writer, error) {
	var pipes [2]rawPipe
	for fd := range pipes {
		if err := syscall.SetNonblock(fd, true); err != nil {
			return nil, nil, err
		}
		pipes[fd].RawConn, _ = os.NewFile(uintptr(fd), "the link").SyscallConn() // fails only for nil
	}
	return pipes[0], pipes[1], nil
}

// transfer makes one read or write, and waits until that can be done.
func transfer(await func(func(fd uintptr) bool) error, call uintptr, data []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := await(func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		}
		return errno != syscall.EAGAIN
	})
	if err != nil || errno != 0 {
		return 0, cmp.Or(err, error(errno))
	}
	return int(n), nil
}

func (p rawPipe) Read(into []byte) (int, error) {
	n, err := transfer(p.RawConn.Read, syscall.SYS_READ, into)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (p rawPipe) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, err = transfer(p.RawConn.Write, syscall.SYS_WRITE, data[written:])
		written += n
	}
	return written, err
}
