package redis

import (
	"slices"
	"sync"

	"github.com/headway-gateway/headway/internal/dispatch"
)

const (
	maxQueueBytes   = 32 << 20
	maxMessageBytes = 1 << 20
)

// An outbox holds events until they are sent. Requests wait for its lock, so an outage must not make work under it.
type outbox struct {
	wake chan struct{}

	mu sync.Mutex
	// Owners are apart, so that prefixes cannot crowd them out: a lost one is a 404, and not just a slower answer.
	owners, others queue
	cutOff         bool
}

// A queue drops its oldest events when it is full.
type queue struct {
	events []event
	bytes  int
}

func (q *queue) push(e event) {
	q.events, q.bytes = append(q.events, e), q.bytes+e.size()
	for q.bytes > maxQueueBytes && len(q.events) > 1 {
		q.pop()
	}
}

func (q *queue) pop() event {
	e := q.events[0]
	q.bytes, q.events[0] = q.bytes-e.size(), event{}
	if q.events = q.events[1:]; len(q.events) == 0 {
		q.events = nil
	}
	return e
}

func (o *outbox) add(e dispatch.Event) {
	wire := toWire(e)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.push(wire)
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *outbox) push(e event) {
	if e.Kind == dispatch.Stored {
		o.owners.push(e)
	} else if !o.cutOff || len(e.Prefix) > 0 {
		o.others.push(e)
	}
}

// take returns the oldest events, up to a message's worth. While it is cut off it returns none.
func (o *outbox) take() (taken []event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	room := maxMessageBytes
	for _, q := range []*queue{&o.owners, &o.others} {
		for !o.cutOff && room > 0 && len(q.events) > 0 {
			room -= q.events[0].size()
			taken = append(taken, q.pop())
		}
	}
	return taken
}

// cut puts unsent events back. Until reconnect, only what is still of use when it is late is kept.
func (o *outbox) cut(unsent []event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cutOff {
		return
	}
	all := slices.Concat(unsent, o.owners.events, o.others.events)
	o.cutOff, o.owners, o.others = true, queue{}, queue{}
	for _, e := range all {
		o.push(e)
	}
}

// reconnect reports whether it had been cut off.
func (o *outbox) reconnect() (wasCutOff bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasCutOff, o.cutOff = o.cutOff, false
	return wasCutOff
}
