package router

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/headway-gateway/headway/kvtier"
	"github.com/headway-gateway/headway/predictor"
)

// Why Pick gave no lease.
var (
	// ErrBusy means that the best replica is not ready for the request yet. Try again in a later round.
	ErrBusy = errors.New("the best replica is busy")
	// ErrNoReplica means that no replica that could serve the request is up.
	ErrNoReplica = errors.New("no replica is up")
)

// A Request is what routing needs to know of one.
type Request struct {
	// Model is the model or adapter, as replicas list it.
	Model string
	// PromptBytes is the size of the prompt's text. A request with no prompt is never held.
	PromptBytes int
	// PromptTokens is its exact size if that is known, as it is for token ids, and else zero.
	PromptTokens int
	// MaxTokens is the limit on the answer, or zero.
	MaxTokens int
	// Prefix is the prompt's hashes. It may be empty.
	Prefix kvtier.Prefix
	// Streamed is set if the first token will be seen.
	Streamed bool
	// Owner, if set, is the replica that holds the request's state, and so the only candidate.
	Owner *Replica
	// Tried lists replicas that must not get it again.
	Tried []*Replica
	// TooLongFor, if set, has refused the request for its length. Only a longer context may get it again.
	TooLongFor *Replica

	uncached int
}

// Uncached returns how many of its tokens the best cache left to compute, at the last Pick or Measure.
func (q *Request) Uncached() int { return q.uncached }

func (q *Request) tokens(p *pool) float64 {
	if q.PromptTokens > 0 {
		return float64(q.PromptTokens)
	}
	return math.Floor(float64(q.PromptBytes)/p.bytesPerToken.value) + 1
}

// NewRound starts a pass over waiting requests. Within a round, a request that got ErrBusy keeps its
// place: later picks count it as work ahead on the replica that it waits for.
func (r *Router) NewRound() { r.round++ }

// Pick chooses a replica and raises its load in one step. The lease must be finished.
func (r *Router) Pick(now time.Time, q *Request) (*Lease, error) {
	candidates := r.candidates(q)
	if len(candidates) == 0 {
		return nil, ErrNoReplica
	}
	c := r.newChoice(r.seconds(now), q, candidates)

	var best *Replica
	switch r.options.Policy {
	case RoundRobin:
		best = cheapest(candidates, func(*Replica) float64 { return 0 })
	case LeastRequests:
		best = cheapest(candidates, func(p *Replica) float64 { return p.batch.Requests })
	case LearnedTTFT:
		best = c.cheapest(r.sample(&c, candidates))
		if c.shouldHold(best) {
			c.reserve(best)
			return nil, ErrBusy
		}
		notePassedOver(candidates, best)
	}
	return r.lease(&c, best), nil
}

// window is the size of pool up to which every replica is priced for every request.
const window = 128

// sample narrows a large pool to the holders of the request's own prefix, and a window of the rest
// that moves with each pick.
func (r *Router) sample(c *choice, candidates []*Replica) []*Replica {
	if len(candidates) <= window {
		return candidates
	}
	start := (r.windowAt + window) % len(candidates)
	r.windowAt, r.sampled = start, r.sampled[:0]
	for i, p := range candidates {
		if start <= i && i < start+window || i < start+window-len(candidates) || p == c.warmest || c.cached(p) > c.popular {
			r.sampled = append(r.sampled, p)
		}
	}
	return r.sampled
}

// Measure sets the request's Uncached without picking.
func (r *Router) Measure(q *Request) {
	if candidates := r.candidates(q); len(candidates) > 0 {
		r.newChoice(0, q, candidates)
	}
}

// Alternatives counts the replicas that could take the request and are not frozen, and how many of
// those answered their last request well.
func (r *Router) Alternatives(q *Request) (available, sound int) {
	for _, p := range r.candidates(q) {
		if !p.frozen {
			available++
			if !p.failing {
				sound++
			}
		}
	}
	return available, sound
}

// candidates returns the replicas that may take the request and have the fewest drawbacks.
func (r *Router) candidates(q *Request) []*Replica {
	all := r.serving(q.Model)
	if q.Owner != nil {
		all = []*Replica{q.Owner}
	}
	best, shortlist := math.MaxInt, r.shortlist[:0]
	var sizedFor *pool
	var size int
	for _, p := range all {
		if !p.up || p.removed || slices.Contains(q.Tried, p) || q.TooLongFor != nil && !p.outreaches(q.TooLongFor) {
			continue
		}
		if p.pool != sizedFor {
			sizedFor, size = p.pool, int(q.tokens(p.pool))+q.MaxTokens
		}
		drawbacks := p.drawbacks(size, len(q.Tried) > 0)
		if drawbacks < best {
			best, shortlist = drawbacks, shortlist[:0]
		}
		if drawbacks == best {
			shortlist = append(shortlist, p)
		}
	}
	r.shortlist = shortlist
	return shortlist
}

func (p *Replica) outreaches(other *Replica) bool {
	return other.offer.ContextTokens > 0 && p.offer.ContextTokens > other.offer.ContextTokens
}

func (r *Router) serving(model string) []*Replica {
	if listed := r.byModel[model]; len(listed) > 0 {
		return listed
	}
	return r.anyModel
}

// drawbacks ranks reasons to avoid a replica. None is final: lengths are estimates, so the longest
// context gets to judge a prompt that seems to fit nowhere, and an ejected replica beats a refusal.
func (p *Replica) drawbacks(size int, isRetry bool) int {
	const failedRecently, ejected, frozen, perMissingToken = 1, 2, 4, 8
	rank := 0
	if p.failing && isRetry {
		rank += failedRecently
	}
	if p.ejected {
		rank += ejected
	}
	if p.frozen {
		rank += frozen
	}
	if p.offer.ContextTokens > 0 {
		rank += perMissingToken * max(size-p.offer.ContextTokens, 0)
	}
	return rank
}

// cheapest breaks ties for the replica that has waited longest for a pick.
func cheapest(candidates []*Replica, cost func(*Replica) float64) *Replica {
	best, lowest := candidates[0], cost(candidates[0])
	for _, p := range candidates[1:] {
		if c := cost(p); c < lowest || c == lowest && p.pickedIn < best.pickedIn {
			best, lowest = p, c
		}
	}
	return best
}

func notePassedOver(candidates []*Replica, chosen *Replica) {
	if chosen.batch.Requests > 0 {
		share := 1 / float64(len(candidates))
		for _, p := range candidates {
			if p.batch.Requests == 0 {
				p.passedOver += share
			}
		}
	}
	chosen.passedOver = 0
}

func (r *Router) lease(c *choice, p *Replica) *Lease {
	q, cached := c.request, c.cached(p)
	work := predictor.Prefill(c.tokens, cached)
	l := &Lease{
		replica: p, model: q.Model, streamed: q.Streamed, whole: q.Owner == nil,
		blocks: len(q.Prefix), tokens: c.tokens, cached: cached, footprint: c.footprint(p),
		work: work, prefill: p.model.Prefill(work),
		sentAt: c.now, ahead: p.ahead(c.now), batch: p.batch, since: p.read(c.now),
		hadRoom: c.waitForRoom(p, plan{}, 0) == 0 && p.foreignWaiting == 0,
	}
	if q.PromptTokens == 0 {
		l.bytes = q.PromptBytes
	}
	l.predicted = c.wait(p, plan{}, 0) + p.model.Overhead(p.batch) + l.prefill

	r.picks++
	p.pickedIn = r.picks
	p.open(c.now, l)
	if p.offer.CacheTokens > 0 {
		p.cache.SetCapacity(int(float64(p.offer.CacheTokens) * p.pool.bytesPerToken.value / kvtier.BlockBytes))
	}
	l.claim = r.index.Record(p.cache, q.Prefix)
	p.pool.prompt.add(c.tokens)
	p.pool.cached.add(c.bestCached)
	if blocks, idleFor := l.claim.Reused(); 2*blocks > len(q.Prefix) && idleFor > 0 {
		p.pool.reuseAfter.add(float64(idleFor))
	}
	return l
}
