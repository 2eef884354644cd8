// Package fleet keeps the set of backends: it probes them, tells the router what it finds, and
// publishes the routing table.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/dispatch"
	"github.com/headway-gateway/headway/internal/engine"
	"github.com/headway-gateway/headway/internal/upstream"
	"github.com/headway-gateway/headway/router"
)

// DefaultPool holds backends that were given without a pool.
const DefaultPool = "default"

const maxBackends = 10_000

// Why a backend could not be added or removed.
var (
	ErrExists   = errors.New("is already a backend")
	ErrNotFound = errors.New("is not a backend")
)

// Records is what keeps figures by replica and by model, and must hear when one is gone for good.
type Records interface {
	ForgetReplica(name string)
	ForgetModel(name string)
}

// A Fleet is safe for concurrent use.
type Fleet struct {
	config     config.Config
	dispatcher *dispatch.Dispatcher
	log        *slog.Logger
	records    Records
	table      atomic.Pointer[Table]

	ctx      context.Context
	stop     context.CancelFunc
	watchers sync.WaitGroup

	mu       sync.Mutex // taken before the dispatcher's
	backends []*Backend
	stale    bool // the table lags behind the backends
}

// A Backend is a replica and the means to reach it.
type Backend struct {
	Target upstream.Target
	Conns  *upstream.Pool

	pool    string
	replica *router.Replica
	client  *engine.Client
	probed  chan struct{} // closed after the first probe
	remove  context.CancelFunc

	// Guarded by the fleet's lock.
	info     engine.Info
	metrics  engine.Metrics
	problem  error
	draining bool
}

// Alive reports whether the engine answers. It asks twice, since one that is dying may answer once more.
func (b *Backend) Alive(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const lastBreath = 500 * time.Millisecond
	return b.client.Alive(ctx) && (!sleep(ctx, lastBreath) || b.client.Alive(ctx))
}

// New starts watching the configured backends, and returns when each has been probed once, whatever
// came of that.
func New(c config.Config, dispatcher *dispatch.Dispatcher, log *slog.Logger, records Records) (*Fleet, error) {
	f := &Fleet{config: c, dispatcher: dispatcher, log: log, records: records, stale: true}
	f.ctx, f.stop = context.WithCancel(context.Background())
	var started []*Backend
	for _, pool := range c.Pools {
		for _, backend := range pool.Backends {
			b, err := f.start(pool.Name, backend)
			if err != nil {
				f.Close()
				return nil, err
			}
			started = append(started, b)
		}
	}
	for _, b := range started {
		<-b.probed
	}
	f.publish()
	return f, nil
}

// Close stops all probing and closes idle connections.
func (f *Fleet) Close() {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.watchers.Wait()
}

// Table returns the current routing table.
func (f *Fleet) Table() *Table { return f.table.Load() }

// Add adds a backend to a pool, and returns its status after the first probe. The pool may be left
// empty if there is at most one.
func (f *Fleet) Add(pool string, backend config.Backend) (Status, error) {
	switch pools := f.config.Pools; {
	case pool == "" && len(pools) == 1:
		pool = pools[0].Name
	case pool == "" && len(pools) == 0:
		pool = DefaultPool
	case pool == "":
		return Status{}, errors.New("there are several pools, so one must be named")
	case pool != DefaultPool && !slices.ContainsFunc(pools, func(p config.Pool) bool { return p.Name == pool }):
		return Status{}, fmt.Errorf("there is no pool named %q", pool)
	}
	b, err := f.start(pool, backend)
	if err != nil {
		return Status{}, err
	}
	<-b.probed
	return f.statusOf(b), nil
}

func (f *Fleet) start(pool string, backend config.Backend) (*Backend, error) {
	target, err := upstream.NewTarget(backend.URL, backend.Key, backend.CAFile)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.ctx.Err() != nil:
		return nil, errors.New("the gateway is stopping")
	case f.find(target.Name()) != nil:
		return nil, fmt.Errorf("%s %w", target.Name(), ErrExists)
	case len(f.backends) >= maxBackends:
		return nil, fmt.Errorf("there are already %d backends", maxBackends)
	}
	b := &Backend{
		Target: target, Conns: upstream.NewPool(target, f.config.Timeouts.Connect),
		pool: pool, client: engine.NewClient(target), probed: make(chan struct{}),
	}
	f.dispatcher.Update(func(_ time.Time, r *router.Router) { b.replica = r.Add(target.Name()) })
	f.backends, f.stale = append(f.backends, b), true

	var watching context.Context
	watching, b.remove = context.WithCancel(f.ctx)
	f.watchers.Go(func() {
		f.watch(watching, b)
		f.retire(b)
	})
	return b, nil
}

// Remove sends no more requests to the backend of that name or URL. Those in flight go on.
func (f *Fleet) Remove(name string) (Status, error) {
	if target, err := upstream.NewTarget(name, "", ""); err == nil {
		name = target.Name()
	}
	f.mu.Lock()
	b := f.find(name)
	if b != nil {
		b.draining, f.stale = true, true
		b.remove()
		f.dispatcher.Update(func(_ time.Time, r *router.Router) { r.Remove(b.replica) })
	}
	f.mu.Unlock()
	if b == nil {
		return Status{}, fmt.Errorf("%.200q %w", name, ErrNotFound)
	}
	f.publish()
	f.log.Info("replica removed", "replica", name)
	return f.statusOf(b), nil
}

func (f *Fleet) find(name string) *Backend {
	for _, b := range f.backends {
		if b.Target.Name() == name && !b.draining {
			return b
		}
	}
	return nil
}

// retire keeps a removed backend in the table for as long as a lease may look it up.
func (f *Fleet) retire(b *Backend) {
	b.client.Close()
	b.Conns.Close()
	for sleep(f.ctx, dispatch.TickInterval) {
		if f.routerStatus(b).InFlight > 0 {
			continue
		}
		f.mu.Lock()
		f.backends, f.stale = slices.DeleteFunc(f.backends, func(other *Backend) bool { return other == b }), true
		addedAgain := f.find(b.Target.Name()) != nil
		f.mu.Unlock()
		f.publish()
		if !addedAgain {
			f.records.ForgetReplica(b.Target.Name())
		}
		return
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
