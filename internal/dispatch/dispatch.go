// Package dispatch is the one path from a parsed request to a replica: queue, pick, retry, finish.
//
// It owns no socket, timer or goroutine, so the proxy and the simulator drive the same code.
// A Dispatcher is safe for concurrent use.
package dispatch

import (
	"errors"
	"sync"
	"time"

	"github.com/headway-gateway/headway/router"
)

// Why a ticket got no lease, besides router.ErrNoReplica.
var (
	ErrQueueFull    = errors.New("the queue is full")
	ErrQueueTimeout = errors.New("waited too long in the queue")
)

// TickInterval is how often Tick should be called.
const TickInterval = 250 * time.Millisecond

// A Clock tells the time, and calls Release when asked to.
type Clock interface {
	Now() time.Time
	// ReleaseAt asks for a call of Release, in place of any asked for before.
	ReleaseAt(time.Time)
}

// A Caller hears what becomes of its ticket. Its methods run under the dispatcher's lock, so they
// must neither block nor call back.
type Caller interface {
	// Ready says that the ticket has left the queue, with a lease or an error.
	Ready()
	// Stuck says that nothing advances on the ticket's replica, and that another could take the request.
	Stuck()
}

// A Ticket follows one request through all of its attempts.
type Ticket struct {
	router.Request
	Caller Caller
	// Lease and Err are the result of Submit. They may be read once it has returned true, or after Ready.
	Lease *router.Lease
	Err   error

	arrived  time.Time
	queuedAt time.Time
	stuck    bool
	serial   uint64
	rank     int // its place in the queue: uncached tokens, or -1 once it has starved
	queued   bool
	retries  int
	suspects []*router.Replica
}

// Options set up a Dispatcher.
type Options struct {
	Router       router.Options
	QueueLength  int
	QueueTimeout time.Duration
}

// A Dispatcher guards a router with a lock and a queue.
type Dispatcher struct {
	clock   Clock
	options Options

	mu      sync.Mutex
	router  *router.Router
	queue   []*Ticket      // by rank, then arrival
	waiting map[string]int // how many of those want each model
	serial  uint64
	movable map[*Ticket]struct{} // streams that have a lease and have shown their client nothing
	credit  float64              // retries that may be made while every replica is failing
	owners  owners
}

// New returns a dispatcher with no replicas.
func New(clock Clock, options Options) *Dispatcher {
	return &Dispatcher{
		clock: clock, options: options, router: router.New(clock.Now(), options.Router),
		movable: map[*Ticket]struct{}{}, credit: maxCredit, waiting: map[string]int{},
	}
}

// Submit asks for a lease. It returns true if the ticket has its result at once; otherwise the
// caller gets Ready later. Either way Finish must follow.
func (d *Dispatcher) Submit(t *Ticket) (ready bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	if t.serial == 0 {
		d.serial++
		t.arrived, t.serial = now, d.serial
		d.credit = min(d.credit+creditPerRequest, maxCredit)
	}
	if len(d.queue) == 0 {
		d.router.NewRound()
		if d.pick(now, t) {
			return true
		}
	}
	return d.enqueue(now, t)
}

// pick reports whether the ticket now has a result.
func (d *Dispatcher) pick(now time.Time, t *Ticket) bool {
	lease, err := d.router.Pick(now, &t.Request)
	if errors.Is(err, router.ErrBusy) {
		return false
	}
	t.Lease, t.Err = lease, err
	if lease != nil && t.Streamed {
		d.movable[t] = struct{}{}
	}
	return true
}

// Begin says that the answer has started to reach the client, so the request will not be retried.
// If it started with a real token, that is the request's TTFT.
func (d *Dispatcher) Begin(t *Ticket, token bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	delete(d.movable, t)
	d.blameSuspects(now, t)
	d.router.Begin(now, t.Lease, token)
	d.release(now)
}

// Finish ends the ticket, whatever its phase. Calls after the first do nothing.
func (d *Dispatcher) Finish(t *Ticket, ending router.Ending, usage router.Usage) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	if t.queued {
		d.withdraw(t)
	}
	d.endAttempt(now, t, ending, usage)
	// A request that failed on several replicas and worked on none is more likely at fault than they are.
	if ending == router.Completed || len(t.suspects) == 1 {
		d.blameSuspects(now, t)
	}
	t.suspects = nil
	d.release(now)
}

func (d *Dispatcher) endAttempt(now time.Time, t *Ticket, ending router.Ending, usage router.Usage) {
	if t.Lease == nil {
		return
	}
	if ending == router.Failed {
		t.suspects = append(t.suspects, t.Lease.Replica())
	}
	d.router.Finish(now, t.Lease, ending, usage)
	delete(d.movable, t)
	t.Lease = nil
}

// Update runs change on the router, and then lets waiting requests profit from it.
func (d *Dispatcher) Update(change func(now time.Time, r *router.Router)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	change(now, d.router)
	d.release(now)
}

// View runs read on the router, which it must not change, and tells it the queue's length.
func (d *Dispatcher) View(read func(r *router.Router, queued int)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	read(d.router, len(d.queue))
}

// Tick does what only the passing of time calls for: health, stuck streams and the queue's timeout.
func (d *Dispatcher) Tick() {
	d.Update(func(now time.Time, r *router.Router) {
		r.Check(now)
		d.moveStuck()
		d.age(now)
	})
}
