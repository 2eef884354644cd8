package dispatch

import (
	"cmp"
	"slices"
	"time"
)

const (
	// starvedAfter is when a request goes to the front, however much work it is.
	starvedAfter = 30 * time.Second
	// maxHeldPerRound bounds the time under the lock when the queue is long.
	maxHeldPerRound = 128
)

// enqueue reports whether the ticket got its result without waiting.
func (d *Dispatcher) enqueue(now time.Time, t *Ticket) bool {
	t.work, t.queuedAt = d.router.Uncached(&t.Request), now
	d.queue = append(d.queue, t)
	d.release(now)
	if t.Lease != nil || t.Err != nil {
		return true
	}
	// A retry was let in before, and has only moved from a replica to here.
	if len(d.queue) > d.options.QueueLength && len(t.Tried) == 0 {
		d.withdraw(t)
		t.Err = ErrQueueFull
		return true
	}
	t.queued = true
	return false
}

func (d *Dispatcher) withdraw(t *Ticket) {
	d.queue = slices.DeleteFunc(d.queue, func(other *Ticket) bool { return other == t })
	t.queued = false
}

// Release sends on the waiting requests whose replicas have become ready.
func (d *Dispatcher) Release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.release(d.clock.Now())
}

// release makes one round over the queue, least work first.
func (d *Dispatcher) release(now time.Time) {
	if len(d.queue) == 0 {
		return
	}
	starved := now.Add(-starvedAfter)
	rank := func(t *Ticket) int {
		if t.arrived.Before(starved) {
			return -1
		}
		return t.work
	}
	slices.SortFunc(d.queue, func(a, b *Ticket) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.serial, b.serial)) })

	d.router.NewRound()
	type progress struct {
		held   int
		closed bool
	}
	models := map[string]progress{}
	d.queue = slices.DeleteFunc(d.queue, func(t *Ticket) bool {
		model := models[t.Model]
		if model.closed {
			return false
		}
		open, _ := d.router.Openings(now, t.Model)
		if open && d.pick(now, t) {
			t.wake()
			return true
		}
		models[t.Model] = progress{held: model.held + 1, closed: !open || model.held >= maxHeldPerRound}
		return false
	})

	var soonest time.Time
	for model := range models {
		if _, next := d.router.Openings(now, model); !next.IsZero() && (soonest.IsZero() || next.Before(soonest)) {
			soonest = next
		}
	}
	if !soonest.IsZero() {
		d.clock.ReleaseAt(soonest)
	}
}

func (d *Dispatcher) expire(now time.Time) {
	d.queue = slices.DeleteFunc(d.queue, func(t *Ticket) bool {
		if now.Sub(t.queuedAt) < d.options.QueueTimeout {
			return false
		}
		t.Err = ErrQueueTimeout
		t.wake()
		return true
	})
}

func (t *Ticket) wake() {
	if t.queued {
		t.queued = false
		t.Caller.Ready()
	}
}
