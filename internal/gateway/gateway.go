// Package gateway joins the parts into one running gateway. It keeps nothing global, so that several
// can run in one process.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/admin"
	"github.com/headway-gateway/headway/internal/dispatch"
	"github.com/headway-gateway/headway/internal/fleet"
	"github.com/headway-gateway/headway/internal/proxy"
	"github.com/headway-gateway/headway/internal/telemetry"
	"github.com/headway-gateway/headway/router"
)

// Options are what a gateway needs beside its configuration.
type Options struct {
	// Log gets the log, and Stdout the access log if that is set to "-".
	Log, Stdout io.Writer
	// Tune, if set, may change the proxy's options. It is for tests.
	Tune func(*proxy.Options)
}

// A Gateway serves until Stop.
type Gateway struct {
	// Addr and AdminAddr are where it listens.
	Addr, AdminAddr string

	config   config.Config
	log      *slog.Logger
	spools   []*telemetry.Spool
	proxy    *proxy.Server
	draining atomic.Bool
	closers  []func()
}

// Start checks the configuration, probes each backend once, and serves. A backend that is down is no error.
func Start(c config.Config, options Options) (_ *Gateway, err error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	g := &Gateway{config: c}
	defer func() {
		if err != nil {
			g.close()
		}
	}()
	recorder, err := g.openLogs(options)
	if err != nil {
		return nil, err
	}
	clients, err := g.listen(c.Listen, "--listen")
	if err != nil {
		return nil, err
	}
	operators, err := g.listen(c.Admin, "--admin")
	if err != nil {
		return nil, err
	}
	g.Addr, g.AdminAddr = clients.Addr().String(), operators.Addr().String()

	dispatcher := g.startDispatcher()
	backends, err := fleet.New(c, dispatcher, g.log, recorder)
	if err != nil {
		return nil, err
	}
	g.onClose(backends.Close)

	proxyOptions := proxy.Options{Config: c, Dispatcher: dispatcher, Table: backends.Table, Recorder: recorder, Log: g.log}
	if options.Tune != nil {
		options.Tune(&proxyOptions)
	}
	if g.proxy, err = proxy.Start(clients, proxyOptions); err != nil {
		return nil, err
	}
	g.addGauges(recorder, dispatcher, backends)
	g.startAdmin(operators, admin.API{Fleet: backends, Metrics: recorder.Registry, Draining: g.draining.Load})

	scheme := "http://"
	if c.TLS.CertFile != "" {
		scheme = "https://"
	}
	g.log.Info("serving", "baseURL", scheme+g.Addr+"/v1", "admin", "http://"+g.AdminAddr, "policy", c.Policy)
	return g, nil
}

// Stop drains. Readiness fails at once; requests are still taken for the delay, so that a load balancer
// can notice; then open ones get the drain timeout. Ending ctx cuts all of that short.
func (g *Gateway) Stop(ctx context.Context, delay time.Duration) {
	g.draining.Store(true)
	g.proxy.Drain()
	g.log.Info("draining", "acceptingFor", delay, "thenWaitingUpTo", g.config.Timeouts.Drain)
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.Timeouts.Drain)
	defer cancel()
	g.proxy.Shutdown(ctx)
	g.log.Info("stopped")
	g.close()
}

func (g *Gateway) onClose(closer func()) { g.closers = append(g.closers, closer) }

func (g *Gateway) close() {
	for _, closer := range slices.Backward(g.closers) {
		closer()
	}
}

func (g *Gateway) listen(address, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("cannot listen on %s: %w; choose another address with %s", address, failure.Err, flag)
	} else if err != nil {
		return nil, err
	}
	g.onClose(func() { _ = listener.Close() })
	return listener, nil
}

func (g *Gateway) startDispatcher() *dispatch.Dispatcher {
	c, clock := g.config, wallClock{time.NewTimer(time.Hour)}
	dispatcher := dispatch.New(clock, dispatch.Options{
		QueueLength: c.Limits.Queue, QueueTimeout: c.Timeouts.Queue,
		Router: router.Options{
			Policy: router.Policy(c.Policy), IndexBytes: int(c.Limits.PrefixIndex),
			FreezeAfter: c.Health.FreezeAfter, EjectFor: c.Health.EjectFor,
		},
	})
	stop := make(chan struct{})
	go func() {
		for ticks := time.Tick(dispatch.TickInterval); ; {
			select {
			case <-ticks:
				dispatcher.Tick()
			case <-clock.release.C:
				dispatcher.Release()
			case <-stop:
				return
			}
		}
	}()
	g.onClose(func() { stop <- struct{}{} })
	return dispatcher
}

type wallClock struct{ release *time.Timer }

func (wallClock) Now() time.Time          { return time.Now() }
func (c wallClock) ReleaseAt(t time.Time) { c.release.Reset(time.Until(t)) }

func (g *Gateway) addGauges(recorder *telemetry.Recorder, dispatcher *dispatch.Dispatcher, backends *fleet.Fleet) {
	recorder.Replicas(backends.Statuses)
	recorder.Gauge("queued_requests", "Requests waiting in the gateway's queue.", func() (n int) {
		dispatcher.View(func(_ *router.Router, queued int) { n = queued })
		return n
	})
	recorder.Gauge("prefix_index_bytes", "Memory of the prefix index.", func() (n int) {
		dispatcher.View(func(r *router.Router, _ int) { n = r.IndexBytes() })
		return n
	})
	recorder.Gauge("body_bytes", "Memory held by request bodies.", g.proxy.BodyBytes)
	recorder.Gauge("client_connections", "Open client connections.", g.proxy.Connections)
	recorder.Gauge("dropped_log_lines", "Log lines lost since the start, because their output was too slow or failed.", func() (n int) {
		for _, spool := range g.spools {
			n += spool.Dropped()
		}
		return n
	})
}

func (g *Gateway) startAdmin(listener net.Listener, api admin.API) {
	var err error
	if api.Token, err = admin.EnsureToken(g.config.StateDir); err != nil {
		g.log.Warn("there is no admin token, so replicas cannot be added or removed; set --state-dir", "cause", err)
	}
	api.Loopback = listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	server := &http.Server{
		Handler: api.Handler(), ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	go func() { _ = server.Serve(listener) }() // it ends only by Close
	g.onClose(func() { _ = server.Close() })
}
