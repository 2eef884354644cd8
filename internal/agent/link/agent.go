package link

import (
	"context"
	"io"
	"net"

	"github.com/libp2p/go-yamux/v5"
)

// Agent is the agent's end: a net.Listener that outlasts gateways. When a new one greets it, as after a restore, the
// connections of the last one break. It closes once its input ends.
type Agent struct {
	end
	greeted chan struct{}
}

// Serve answers gateways over in and out, which nothing else may use.
func Serve(in io.Reader, out io.Writer) *Agent {
	a := &Agent{end: newEnd(out), greeted: make(chan struct{})}
	go func() {
		var current *session
		_ = decode(in, func(hello greeting) { current = a.answer(hello) }, func(data []byte) {
			if current != nil {
				_, _ = current.wire.Write(data) // what is for an ended session is dropped
			}
		})
		_ = a.Close()
	}()
	return a
}

func (a *Agent) answer(hello greeting) *session {
	const mostAccepted = 1024
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isClosed() {
		return nil
	}
	if a.session == nil {
		close(a.greeted)
	}
	hello[0] = version // which tells a later gateway what to speak
	a.begin(hello, yamux.Server, mostAccepted, never)
	return a.session
}

// Dial opens a connection to the gateway. Before the first has greeted, it waits.
func (a *Agent) Dial(ctx context.Context) (net.Conn, error) {
	select {
	case <-a.greeted:
	case <-a.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	a.mu.Lock()
	s := a.session
	a.mu.Unlock()
	stream, err := s.mux.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	return conn{stream}, nil
}
