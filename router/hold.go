package router

import (
	"math"
	"time"

	"github.com/headway-gateway/headway/predictor"
)

// Late binding. An engine's queue cannot be reordered, and nothing can be moved out of it, so
// requests wait in the gateway until their replica is about to run out of prefill.
const (
	// lead is how much prefill, in seconds, a replica may have left when it gets its next request.
	// Where the trip there and a step take longer, that is used, so that holding never leaves it idle.
	lead = 0.02
	// serialQueueing is the least measured queueing at which holding helps. Holding for a backend that
	// prefills in parallel, such as a load balancer, would only throttle it.
	serialQueueing = 0.6
)

// A plan sums the requests that wait for a replica in the current round.
type plan struct {
	round     uint64
	requests  float64
	tokens    float64
	seconds   float64
	footprint float64
}

func (p *Replica) planIn(round uint64) plan {
	if p.plan.round != round {
		return plan{}
	}
	return p.plan
}

func (c *choice) shouldHold(p *Replica) bool {
	if p.batch.Requests == 0 || c.request.PromptBytes+c.request.PromptTokens == 0 {
		return false
	}
	// Without the size of its memory, only the engine's own word shows that it is full.
	const nearlyFull = 0.9
	knownFull := (p.offer.CacheTokens > 0 || p.report.KVUsage > nearlyFull) && c.waitForRoom(p, plan{}, c.reserved(p)) > 0
	return p.plan.round == c.round || p.opensAt() > c.now || knownFull
}

func (c *choice) reserve(p *Replica) {
	work, planned := predictor.Prefill(c.tokens, c.cached(p)), p.planIn(c.round)
	p.plan = plan{
		round:     c.round,
		requests:  planned.requests + 1,
		tokens:    planned.tokens + work.Tokens,
		seconds:   planned.seconds + p.model.Prefill(work),
		footprint: planned.footprint + c.footprint(p),
	}
}

// opensAt returns when the replica can take another request, or infinity if one must finish first.
func (p *Replica) opensAt() float64 {
	if p.offer.Slots > 0 && p.batch.Requests >= float64(p.offer.Slots) {
		return math.Inf(1)
	}
	if queueing, measured := p.model.Queueing(); measured && queueing >= serialQueueing && p.pool.model.Trusted() {
		return p.freeAt - max(lead, p.model.Overhead(p.batch))
	}
	return 0
}

// Openings says whether a Pick for the model could succeed now, and when the next of its busy replicas
// is predicted to become ready. That time is zero if it takes an event, not the clock, to free one.
func (r *Router) Openings(now time.Time, model string) (open bool, next time.Time) {
	t, soonest, up := r.seconds(now), math.Inf(1), false
	for _, p := range r.serving(model) {
		if !p.up || p.ejected {
			continue
		}
		up = true
		if at := p.opensAt(); at > t {
			soonest = min(soonest, at)
		} else if p.plan.round != r.round {
			open = true
		}
	}
	if !math.IsInf(soonest, 1) {
		next = r.epoch.Add(duration(soonest) + time.Microsecond)
	}
	// With none in good standing, only a Pick can tell what becomes of a request.
	return open || !up, next
}
