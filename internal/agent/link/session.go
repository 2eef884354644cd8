package link

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	// window is how much of one connection may wait to be read.
	window = 256 << 10
	// never stands for the timers that yamux insists on, since an idle sandbox is not to be woken.
	never = 100 * 365 * 24 * time.Hour
)

// An end is what the two ends have in common. It is a net.Listener.
type end struct {
	out      io.Writer
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once

	mu      sync.Mutex
	session *session // nil before the first
}

// A session carries connections until a later one replaces it.
type session struct {
	hello greeting
	mux   *yamux.Session
	// wire is the far end of the pipe that mux talks over.
	wire net.Conn
	// sent is closed once it writes no more.
	sent chan struct{}
}

func newEnd(out io.Writer) end {
	return end{out: out, accepted: make(chan net.Conn), closed: make(chan struct{})}
}

type newMux func(net.Conn, *yamux.Config, func() (yamux.MemoryManager, error)) (*yamux.Session, error)

// begin replaces the session. Its caller holds mu.
func (e *end) begin(hello greeting, side newMux, mostAccepted uint32, writeLimit time.Duration) {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.MeasureRTTInterval, config.ConnectionWriteTimeout = false, never, writeLimit
	config.MaxIncomingStreams, config.MaxStreamWindowSize, config.MaxMessageSize = mostAccepted, window, 32<<10
	config.LogOutput = io.Discard
	near, far := net.Pipe()
	mux, _ := side(near, config, nil) // only a wrong config fails
	earlier, s := e.session, &session{hello: hello, mux: mux, wire: far, sent: make(chan struct{})}
	e.session = s
	if earlier != nil {
		_ = earlier.wire.Close()
	}
	go func() {
		defer close(s.sent)
		defer func() { _ = far.Close() }()
		if earlier != nil {
			<-earlier.sent
		}
		if _, err := e.out.Write(hello.encoded()); err == nil {
			_, _ = io.Copy(escaper{e.out}, far) // its connections learn of the end
		}
	}()
	go e.accept(mux)
}

type escaper struct{ out io.Writer }

func (e escaper) Write(data []byte) (int, error) {
	if _, err := e.out.Write(escaped(data)); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (e *end) accept(mux *yamux.Session) {
	for {
		stream, err := mux.AcceptStream()
		if err != nil {
			return
		}
		select {
		case e.accepted <- conn{stream}:
		case <-mux.CloseChan():
		}
	}
}

// Accept waits for a connection from the other end, in whichever session.
func (e *end) Accept() (net.Conn, error) {
	select {
	case c := <-e.accepted:
		return c, nil
	case <-e.closed:
		return nil, net.ErrClosed
	}
}

// Close breaks all connections. It leaves the input and output open.
func (e *end) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closing.Do(func() { close(e.closed) })
	if e.session != nil {
		_ = e.session.wire.Close()
	}
	return nil
}

// Done is closed once the input has ended, or Close was called.
func (e *end) Done() <-chan struct{} { return e.closed }

func (e *end) isClosed() bool {
	select {
	case <-e.closed:
		return true
	default:
		return false
	}
}

// Addr says nothing of use.
func (e *end) Addr() net.Addr { return &net.UnixAddr{Net: "link", Name: "stdio"} }

// A conn closes as a socket does, and has CloseWrite too.
type conn struct{ *yamux.Stream }

// Read does not let a broken link, whose error wraps that of its wire, pass for the end of the data.
func (c conn) Read(into []byte) (int, error) {
	n, err := c.Stream.Read(into)
	if err != io.EOF && errors.Is(err, io.EOF) { //nolint:errorlint // only the bare one is an end
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// Close lets the other end read what was written, and fails its writes, which would otherwise wait for ever.
func (c conn) Close() error {
	_ = c.CloseWrite() // it may be broken already
	return c.Reset()
}

// IsOrphaned reports whether a connection has broken with its whole session, as at a pause, and was not closed by its caller.
func IsOrphaned(c net.Conn) bool {
	stream, ok := c.(conn)
	return ok && stream.Session().IsClosed()
}
