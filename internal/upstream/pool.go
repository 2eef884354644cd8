// Package upstream is a lean HTTP/1.1 client for one backend.
//
// It exists because fasthttp's client cannot be cancelled while it waits for a reply and may resend a
// POST, and net/http's costs three times nginx's CPU per request.
package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/headway-gateway/headway/internal/socket"
)

const (
	// idleLife is below the 5 s after which vLLM and llama.cpp close an idle connection.
	idleLife = 4 * time.Second
	maxIdle  = 1024
	// A reused connection that fails within staleWithin, with no reply byte, had been closed while idle.
	// A later failure is the backend's own, and it may have run the request.
	staleWithin = time.Second
	// sendPatience is how long a backend may take none of a request's bytes.
	sendPatience = time.Minute
)

// A DialError means that no byte of the request was sent.
type DialError struct{ error }

func (e DialError) Unwrap() error { return e.error }

// OursToMend reports whether this machine ran out of something, which says nothing of the backend.
func (e DialError) OursToMend() bool {
	return slices.ContainsFunc([]error{syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.ENOBUFS, syscall.ENOMEM},
		func(shortage error) bool { return errors.Is(e, shortage) })
}

// A SendError means that the backend did not get the whole request, and so cannot have run it.
type SendError struct{ error }

func (e SendError) Unwrap() error { return e.error }

// A Pool keeps the connections to one backend.
type Pool struct {
	target Target

	mu     sync.Mutex
	idle   []*Reply // oldest first; the newest is reused first, so that the rest can age out
	closed bool
}

// NewPool returns an empty pool.
func NewPool(target Target) *Pool { return &Pool{target: target} }

// A Request is an HTTP/1.1 request, written out.
type Request struct {
	Parts          [][]byte
	ConnectTimeout time.Duration
	// Deadline is for the reply, until Reply.SetDeadline moves it.
	Deadline time.Time
	// AtMostOnce takes a new connection, since a stale one leaves it open whether the request arrived.
	AtMostOnce bool
	// HeadOnly says that the reply has no body, whatever its head announces.
	HeadOnly bool
}

// Do sends the request and reads the reply's head. The reply must be closed. Ending ctx closes the
// connection at any point until then.
func (p *Pool) Do(ctx context.Context, request Request) (*Reply, error) {
	if !request.AtMostOnce {
		if r, takenAt := p.take(); r != nil {
			err := r.exchange(ctx, request)
			if err == nil {
				return r, nil
			}
			r.discard()
			if r.heard || time.Since(takenAt) > staleWithin || ctx.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) {
				return nil, err
			}
		}
	}
	r, err := p.dial(ctx, request.ConnectTimeout)
	if err != nil {
		return nil, DialError{err}
	}
	if err := r.exchange(ctx, request); err != nil {
		r.discard()
		return nil, err
	}
	return r, nil
}

// dial works on a goroutine of its own, so that the stack it needs does not stay with a long stream.
func (p *Pool) dial(ctx context.Context, timeout time.Duration) (r *Reply, err error) {
	var dialling sync.WaitGroup
	dialling.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		var tcp net.Conn
		if tcp, err = new(net.Dialer).DialContext(ctx, "tcp", p.target.HostPort); err != nil {
			return
		}
		r = &Reply{pool: p, conn: socket.Wrap(tcp.(*net.TCPConn), sendPatience), hangUp: func() { _ = tcp.Close() }}
		if p.target.TLS != nil {
			secured := tls.Client(r.conn, p.target.TLS)
			if r.conn, err = secured, secured.HandshakeContext(ctx); err != nil {
				r.hangUp()
			}
		}
	})
	dialling.Wait()
	return r, err
}

func (p *Pool) take() (*Reply, time.Time) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 || now.Sub(p.idle[last].idleSince) > idleLife {
		return nil, now
	}
	r := p.idle[last]
	p.idle = slices.Delete(p.idle, last, last+1)
	return r, now
}

func (p *Pool) keep(r *Reply) bool {
	r.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle) == maxIdle {
		return false
	}
	p.idle = append(p.idle, r)
	return true
}

// Sweep closes the connections that have been idle too long to use.
func (p *Pool) Sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(r *Reply) bool {
		expired := p.closed || time.Since(r.idleSince) > idleLife
		if expired {
			r.hangUp()
		}
		return expired
	})
}

// Close closes idle connections now, and the others when their replies end.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Sweep()
}
