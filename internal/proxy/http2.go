package proxy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/headway-gateway/headway/internal/openai"
)

// An http2Server hands connections to net/http. They come with TLS already taken off, so to it they
// are all cleartext HTTP/2. It is also the listener that net/http accepts them from.
type http2Server struct {
	server *http.Server
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

type connKey struct{}

func (s *Server) startHTTP2() *http2Server {
	h := &http2Server{conns: make(chan net.Conn)}
	h.closed, h.close = context.WithCancel(context.Background())
	h.server = &http.Server{
		Handler:     http.HandlerFunc(s.serveHTTP2),
		Protocols:   new(http.Protocols),
		BaseContext: func(net.Listener) context.Context { return s.ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c.(http2Conn).owner)
		},
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: s.Settings().Timeouts.Read,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    4 * maxHeaderBytes, // above our own limit, whose error is in JSON
	}
	h.server.Protocols.SetUnencryptedHTTP2(true)
	s.open.Go(func() { _ = h.server.Serve(h) }) // it ends only by shutdown
	return h
}

// serve returns when net/http is done with the connection.
func (h *http2Server) serve(c *conn) {
	c.busy.Store(true)
	done, closed := context.WithCancel(context.Background())
	defer closed()
	select {
	case h.conns <- http2Conn{&c.readAhead, c, closed}:
		<-done.Done()
	case <-h.closed.Done():
	}
}

// shutdown sends GOAWAY, and waits until every connection has ended.
func (h *http2Server) shutdown() {
	h.close()
	_ = h.server.Shutdown(context.Background()) // the listener's Close never fails
}

func (h *http2Server) Accept() (net.Conn, error) {
	select {
	case c := <-h.conns:
		return c, nil
	case <-h.closed.Done():
		return nil, net.ErrClosed
	}
}

func (h *http2Server) Close() error   { h.close(); return nil }
func (h *http2Server) Addr() net.Addr { return new(net.TCPAddr) }

type http2Conn struct {
	net.Conn
	owner  *conn
	closed func()
}

func (c http2Conn) Close() error { c.closed(); return nil }

func (s *Server) serveHTTP2(w http.ResponseWriter, r *http.Request) {
	client := &http2Client{w: w, control: http.NewResponseController(w), patience: s.Settings().Timeouts.Write}
	client.body.budget = &s.bodies
	if s.draining.Load() {
		w.Header().Set("Connection", "close") // net/http makes it a GOAWAY
	}
	x := s.newExchange(&client.body, r.Context().Value(connKey{}).(*conn))
	x.out.client, x.method, x.target = client, r.Method, r.RequestURI
	headerBytes := len(r.RequestURI)
	x.header.add([]byte("Host"), []byte(r.Host))
	for name, values := range r.Header {
		for _, value := range values {
			x.header.add([]byte(name), []byte(value))
			headerBytes += len(name) + len(value) + len(": \r\n")
		}
	}

	var err error
	switch {
	case headerBytes > maxHeaderBytes:
		err = errHeaderSize
	case r.Method != http.MethodOptions && s.isStranger(x.header.get):
		// Some clients lose the reply if their stream is reset while they send.
		_ = client.control.SetReadDeadline(time.Now().Add(lingerFor))
		_, _ = io.CopyN(io.Discard, r.Body, int64(x.config.Limits.Body))
		err = errUnknownKey
	case r.Method == http.MethodOptions:
	case r.ContentLength > int64(s.Settings().Limits.Body):
		err = s.errBodyTooLarge()
	default:
		body := &pacedBody{body: r.Body, control: client.control, patience: s.Settings().Timeouts.Read, pace: pace{paceBytes}}
		x.body, err = s.readAll(body, int(r.ContentLength), &client.body)
	}
	if refusal, ok := errors.AsType[*openai.Error](err); ok {
		x.refuse(refusal)
	} else if err != nil {
		x.refuse(errClientGone)
	} else {
		x.serve(r.Context(), x.run)
	}
	if client.cut {
		panic(http.ErrAbortHandler) // net/http's one way to reset a stream
	}
}

type pacedBody struct {
	body     io.Reader
	control  *http.ResponseController
	patience time.Duration
	pace     pace
	last     int
}

func (p *pacedBody) Read(into []byte) (n int, err error) {
	if p.pace.due(p.last) {
		_ = p.control.SetReadDeadline(time.Now().Add(p.patience)) // HTTP/2 supports it
	}
	p.last, err = p.body.Read(into)
	return p.last, err
}

type http2Client struct {
	w        http.ResponseWriter
	control  *http.ResponseController
	patience time.Duration
	stalled  *time.Timer
	gaveUp   chan struct{}
	body     hold
	cut      bool
}

func (h *http2Client) releaseBody() {}

func (h *http2Client) send(status int, fields []field, body []byte) {
	if len(body) > 0 {
		h.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	h.begin(status, fields)
	_ = h.control.SetWriteDeadline(time.Now().Add(h.patience))
	_, _ = h.w.Write(body) // nothing can be done for a client that has left
}

func (h *http2Client) begin(status int, fields []field) {
	header := h.w.Header()
	header["Content-Type"] = nil // or net/http guesses one
	for _, f := range fields {
		header.Add(string(f.Name), string(f.Value))
	}
	h.w.WriteHeader(status)
}

// write times itself. A standing write deadline would reset a stream that is only quiet.
func (h *http2Client) write(data []byte) error {
	if h.stalled == nil {
		h.gaveUp = make(chan struct{}, 1)
		h.stalled = time.AfterFunc(h.patience, func() {
			_ = h.control.SetWriteDeadline(time.Unix(1, 0))
			h.gaveUp <- struct{}{}
		})
	} else {
		h.stalled.Reset(h.patience)
	}
	defer func() {
		if !h.stalled.Stop() {
			<-h.gaveUp // the writer must not be touched once the handler has returned
		}
	}()
	if _, err := h.w.Write(data); err != nil {
		return err
	}
	return h.control.Flush()
}

func (h *http2Client) end(whole bool) { h.cut = !whole }
