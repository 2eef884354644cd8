package socket

import (
	"io"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Wrap returns c tuned for streaming. A write fails once the peer has taken nothing for patience.
// At most one goroutine may read at a time, and one write.
func Wrap(c *net.TCPConn, patience time.Duration) net.Conn {
	raw, err := c.SyscallConn()
	if err != nil {
		return portable{c, patience}
	}
	tuned := &conn{Conn: c, raw: raw, patience: patience}
	tuned.tryRead, tuned.tryWrite = tuned.readOnce, tuned.writeOnce
	return tuned
}

// A conn uses RawSyscall, which skips the scheduler's bookkeeping. That is safe because the socket
// never blocks. The calls' arguments and results are fields, so that a call allocates nothing.
type conn struct {
	net.Conn
	raw               syscall.RawConn
	patience          time.Duration
	tryRead, tryWrite func(fd uintptr) bool

	into     []byte // nil to read into a borrowed buffer
	limit    int
	borrowed *Buffer
	got      int
	readErr  syscall.Errno

	unsent   []unix.Iovec
	vectors  []unix.Iovec
	waited   bool
	writeErr syscall.Errno
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.into = p
	_, n, err := c.receive(0)
	c.into = nil
	return n, err
}

func (c *conn) receive(limit int) (*Buffer, int, error) {
	c.limit = limit
	err := c.raw.Read(c.tryRead)
	buffer := c.borrowed
	c.borrowed = nil
	switch {
	case err != nil:
		return buffer, 0, err
	case c.readErr != 0:
		return buffer, 0, os.NewSyscallError("read", c.readErr)
	case c.got == 0:
		return buffer, 0, io.EOF
	}
	return buffer, c.got, nil
}

func (c *conn) readOnce(fd uintptr) (done bool) {
	into := c.into
	if into == nil {
		c.borrowed = borrow()
		into = c.borrowed[:c.limit]
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0)
	if errno == unix.EAGAIN {
		c.borrowed.Release()
		c.borrowed = nil
		return false
	}
	c.got, c.readErr = int(n), errno
	return true
}

func (c *conn) Write(p []byte) (int, error) {
	if err := c.send([][]byte{p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *conn) send(parts [][]byte) error {
	c.vectors = c.vectors[:0]
	for _, part := range parts {
		if len(part) > 0 {
			vector := unix.Iovec{Base: &part[0]}
			vector.SetLen(len(part))
			c.vectors = append(c.vectors, vector)
		}
	}
	c.unsent, c.writeErr = c.vectors, 0
	err := c.raw.Write(c.tryWrite)
	clear(c.vectors)
	if c.waited {
		c.waited = false
		_ = c.SetWriteDeadline(time.Time{})
	}
	if err == nil && c.writeErr != 0 {
		return os.NewSyscallError("write", c.writeErr)
	}
	return err
}

func (c *conn) writeOnce(fd uintptr) (done bool) {
	for len(c.unsent) > 0 {
		message := unix.Msghdr{Iov: &c.unsent[0]}
		message.SetIovlen(len(c.unsent))
		n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
		if errno == unix.EAGAIN {
			// Only a write that has to wait pays for a timer.
			c.waited = true
			_ = c.SetWriteDeadline(time.Now().Add(c.patience))
			return false
		}
		if errno != 0 {
			c.writeErr = errno
			break
		}
		c.advance(int(n))
	}
	return true
}

func (c *conn) advance(sent int) {
	for sent > 0 {
		first := &c.unsent[0]
		if size := int(first.Len); sent < size {
			first.Base = (*byte)(unsafe.Add(unsafe.Pointer(first.Base), sent))
			first.SetLen(size - sent)
			return
		}
		sent -= int(first.Len)
		c.unsent = c.unsent[1:]
	}
}
