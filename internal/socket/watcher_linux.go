package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Watcher notices when peers hang up, without reading from them and at no cost per request.
// A peer that only closes its sending side counts as gone.
type Watcher struct {
	epoll *os.File
	done  chan struct{}

	mu        sync.Mutex
	lastID    int32 // descriptors are reused, so events carry an id instead
	callbacks map[int32]func()
}

// NewWatcher starts a watcher, which must be closed.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	// A non-blocking file joins Go's own poller, so waiting on it takes no thread.
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	w := &Watcher{epoll: os.NewFile(uintptr(fd), "hang-ups"), done: make(chan struct{}), callbacks: map[int32]func(){}}
	go w.run()
	return w, nil
}

// Watch calls gone once when c's peer hangs up, unless stop has been called.
func (w *Watcher) Watch(c *net.TCPConn, gone func()) (stop func(), err error) {
	w.mu.Lock()
	w.lastID++
	id := w.lastID
	w.callbacks[id] = gone
	w.mu.Unlock()

	event := unix.EpollEvent{Events: unix.EPOLLRDHUP | unix.EPOLLONESHOT, Fd: id}
	err = withDescriptor(c, func(socket int) error {
		return withDescriptor(w.epoll, func(epoll int) error { return unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, socket, &event) })
	})
	if err != nil {
		w.take(id)
		return nil, err
	}
	return func() { w.take(id) }, nil
}

// Close stops the watcher.
func (w *Watcher) Close() {
	_ = w.epoll.Close()
	<-w.done
}

func (w *Watcher) run() {
	defer close(w.done)
	raw, err := w.epoll.SyscallConn()
	if err != nil {
		return
	}
	var events [64]unix.EpollEvent
	_ = raw.Read(func(fd uintptr) (done bool) { // it fails once the watcher is closed
		for {
			n, err := unix.EpollWait(int(fd), events[:], 0)
			if n <= 0 && !errors.Is(err, unix.EINTR) {
				return false
			}
			for _, event := range events[:max(n, 0)] {
				if gone := w.take(event.Fd); gone != nil {
					gone()
				}
			}
		}
	})
}

func (w *Watcher) take(id int32) func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	gone := w.callbacks[id]
	delete(w.callbacks, id)
	return gone
}

func withDescriptor(c syscall.Conn, use func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}
