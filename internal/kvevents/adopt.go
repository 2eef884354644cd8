package kvevents

import (
	"slices"
	"time"
)

// An orphan is a store that does not say where in which prompt its blocks lie. Its parent was stored before the
// gateway listened, or the engine hides salts. Unless orphans were matched with the prompts sent to the replica,
// one system prompt that never leaves the GPU would hide all that follows it, for good.
type orphan struct {
	*event
	group *group
}

// A sent is a prompt that went to the replica.
type sent struct {
	start  chain
	tokens []uint32
}

// An orphanage holds both for a while, since either may come first.
type orphanage struct {
	orphans waitingRoom[orphan]
	prompts waitingRoom[sent]
}

const (
	// leastMatch is how many tokens must agree for an adoption.
	leastMatch = 32
	// maxTries bounds the work on a prompt that repeats itself.
	maxTries = 8

	maxWaiting       = 256
	maxWaitingTokens = 1 << 18
	longestWait      = time.Minute
)

func (l *ledger) nameOrPark(now time.Duration, g *group, e *event) (named bool) {
	if l.name(g, e) {
		return true
	}
	for _, p := range slices.Backward(l.prompts.all) {
		if l.adopt(orphan{e, g}, p.value) {
			return true
		}
	}
	l.orphans.add(now, orphan{e, g}, len(e.tokens))
	return false
}

// expect tells the ledger of a prompt that was sent to the replica.
func (l *ledger) expect(now time.Duration, p sent) {
	l.prompts.add(now, p, len(p.tokens))
	l.orphans.removeIf(func(o orphan) bool { return l.name(o.group, o.event) || l.adopt(o, p) })
}

// adopt lets an unknown parent stand for all of the prompt before it. Engines evict from the end, so it is
// the first of those blocks to go.
func (l *ledger) adopt(o orphan, p sent) bool {
	at := o.placeIn(p.tokens)
	if at < 0 {
		return false
	}
	marks := p.start.extend(nil, p.tokens[:at])
	if o.hasParent {
		if _, known := o.group.blocks[o.parent]; !known && l.makeRoom(1) {
			parent := block{touched: seconds(l.sweptAt)}
			parent.copies[o.tier] = 1
			o.group.blocks[o.parent] = parent
		}
		l.nameBlock(o.group, o.parent, p.start, marks)
	}
	l.nameFrom(o.group, o.event, p.start)
	return true
}

// placeIn returns where the event's tokens start in the prompt, or -1. They may go on into the answer.
func (e *event) placeIn(prompt []uint32) int {
	if len(e.tokens) < leastMatch {
		return -1
	}
	first, last := 0, min(0, len(prompt)-leastMatch)
	if e.hasParent {
		first, last = e.blockSize, len(prompt)-leastMatch
	}
	for at, tries := first, 0; at <= last && tries < maxTries; at += e.blockSize {
		if prompt[at] != e.tokens[0] || !slices.Equal(prompt[at:at+leastMatch], e.tokens[:leastMatch]) {
			continue
		}
		if n := min(len(prompt)-at, len(e.tokens)); slices.Equal(prompt[at:at+n], e.tokens[:n]) {
			return at
		}
		tries++
	}
	return -1
}

func (o *orphanage) expire(now time.Duration) {
	o.orphans.trim(now)
	o.prompts.trim(now)
}

// A waitingRoom drops its oldest when it is full, but always has room for one.
type waitingRoom[T any] struct {
	all    []waiter[T]
	tokens int
}

type waiter[T any] struct {
	value  T
	tokens int
	since  time.Duration
}

func (r *waitingRoom[T]) add(now time.Duration, value T, tokens int) {
	r.all, r.tokens = append(r.all, waiter[T]{value, tokens, now}), r.tokens+tokens
	r.trim(now)
}

func (r *waitingRoom[T]) trim(now time.Duration) {
	for len(r.all) > 0 && (now-r.all[0].since > longestWait || len(r.all) > maxWaiting || len(r.all) > 1 && r.tokens > maxWaitingTokens) {
		r.tokens -= r.all[0].tokens
		r.all[0], r.all = waiter[T]{}, r.all[1:]
	}
}

// removeIf goes from the oldest to the newest.
func (r *waitingRoom[T]) removeIf(leaves func(T) bool) {
	r.all = slices.DeleteFunc(r.all, func(w waiter[T]) bool {
		if !leaves(w.value) {
			return false
		}
		r.tokens -= w.tokens
		return true
	})
}
