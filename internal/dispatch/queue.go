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

func byRank(a, b *Ticket) int { return cmp.Or(a.rank-b.rank, cmp.Compare(a.serial, b.serial)) }

// rerank reports whether the ticket's rank has changed.
func (t *Ticket) rerank(now time.Time) bool {
	old := t.rank
	if t.rank = t.Uncached(); now.Sub(t.arrived) > starvedAfter {
		t.rank = -1
	}
	return t.rank != old
}

// enqueue reports whether the ticket got its result without waiting.
func (d *Dispatcher) enqueue(now time.Time, t *Ticket) bool {
	d.router.Measure(&t.Request)
	t.rerank(now)
	at, _ := slices.BinarySearchFunc(d.queue, t, byRank)
	d.queue, t.queuedAt = slices.Insert(d.queue, at, t), now
	d.waiting[t.Model]++
	if d.release(now); t.Lease != nil || t.Err != nil {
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
	at := slices.Index(d.queue, t)
	d.queue, t.queued = slices.Delete(d.queue, at, at+1), false
	d.leave(t)
}

// leave does the bookkeeping for a ticket that is being taken out of the queue.
func (d *Dispatcher) leave(t *Ticket) {
	if d.waiting[t.Model]--; d.waiting[t.Model] == 0 {
		delete(d.waiting, t.Model)
	}
	if t.queued {
		t.queued = false
		t.Caller.Ready()
	}
}

// Release sends on the waiting requests whose replicas have become ready.
func (d *Dispatcher) Release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.release(d.clock.Now())
}

// release makes one round over the queue, least work first. It ends as soon as every replica that could
// take something is busy or spoken for, so its cost does not grow with the queue.
func (d *Dispatcher) release(now time.Time) {
	if len(d.queue) == 0 {
		return
	}
	d.router.NewRound()
	held, closed := map[string]int{}, map[string]bool{}
	reordered := false
	for i := 0; i < len(d.queue) && len(closed) < len(d.waiting); i++ {
		t := d.queue[i]
		if closed[t.Model] {
			continue
		}
		if open, _ := d.router.Openings(now, t.Model); !open || held[t.Model] == maxHeldPerRound {
			closed[t.Model] = true
		} else if d.pick(now, t) {
			d.queue = slices.Delete(d.queue, i, i+1)
			d.leave(t)
			i--
		} else {
			held[t.Model]++
			reordered = t.rerank(now) || reordered
		}
	}
	if reordered {
		slices.SortFunc(d.queue, byRank)
	}
	d.scheduleRelease(now)
}

func (d *Dispatcher) scheduleRelease(now time.Time) {
	var soonest time.Time
	for model := range d.waiting {
		if _, next := d.router.Openings(now, model); !next.IsZero() && (soonest.IsZero() || next.Before(soonest)) {
			soonest = next
		}
	}
	if !soonest.IsZero() {
		d.clock.ReleaseAt(soonest)
	}
}

// age refuses the tickets that have waited too long, and moves the starved ones to the front.
func (d *Dispatcher) age(now time.Time) {
	reordered := false
	d.queue = slices.DeleteFunc(d.queue, func(t *Ticket) bool {
		if now.Sub(t.queuedAt) < d.options.QueueTimeout {
			reordered = t.rerank(now) || reordered
			return false
		}
		t.Err = ErrQueueTimeout
		d.leave(t)
		return true
	})
	if reordered {
		slices.SortFunc(d.queue, byRank)
	}
}
