package router

import (
	"math"
	"time"

	"github.com/headway-gateway/headway/kvtier"
	"github.com/headway-gateway/headway/predictor"
)

// A Lease is one request's hold on a replica.
type Lease struct {
	replica   *Replica
	model     string
	predicted float64
	streamed  bool
	finished  bool

	bytes     int // of text in the prompt; zero if its tokens were counted
	blocks    int
	tokens    float64
	cached    float64
	footprint float64
	claim     kvtier.Claim

	work    predictor.Work
	prefill float64
	dueAt   float64

	// What it met when it was sent. A request that had to wait for room says nothing about rates.
	sentAt  float64
	ahead   predictor.Work
	batch   predictor.Batch
	hadRoom bool
	whole   bool // the prompt is all that the engine reads

	answered bool
	// since is the ledger at its first token, or until then when it was sent.
	since reading
}

// An Ending says how a lease ended.
type Ending int

// The endings. Only Completed teaches the predictor anything.
const (
	// Completed is a whole, good answer.
	Completed Ending = iota
	// Abandoned says nothing of the replica: the client left, or its request was at fault.
	Abandoned
	// Failed is a server error, a cut answer or a timeout.
	Failed
	// Unreachable is a connection that could not be made. It takes the replica down until probes pass,
	// if it is not the last.
	Unreachable
)

// Usage is an engine's own account of a request. Zero means that it did not say.
type Usage struct {
	// PromptTokens counts the whole prompt, and CachedTokens the part that was reused.
	PromptTokens, CachedTokens int
	// HasCached tells a CachedTokens of zero from a missing one.
	HasCached bool
	// OutputTokens counts the answer.
	OutputTokens int
	// Prefill is the time that the engine spent on the prompt.
	Prefill time.Duration
}

// Replica returns the replica that was chosen.
func (l *Lease) Replica() *Replica { return l.replica }

// PredictedTTFT returns the time from the pick to the first token, as predicted then.
func (l *Lease) PredictedTTFT() time.Duration { return duration(l.predicted) }

// remaining returns the share of its prefill that is predicted to be left.
func (l *Lease) remaining(now float64) float64 { return min(max((l.dueAt-now)/l.prefill, 0), 1) }

// Begin notes that the answer has begun. If that is with a stream's first real token, it ends the TTFT.
func (r *Router) Begin(now time.Time, l *Lease, token bool) {
	if l.answered || l.finished {
		return
	}
	t, p := r.seconds(now), l.replica
	token = token && l.streamed
	if p.settle(t, l, token); !token {
		return
	}
	p.Advance()
	l.answered, l.since = true, p.read(t)
}

// Finish releases the lease's load and learns from it. Calls after the first do nothing.
func (r *Router) Finish(now time.Time, l *Lease, ending Ending, usage Usage) {
	if l.finished {
		return
	}
	l.finished = true
	t, p := r.seconds(now), l.replica
	if !l.answered {
		p.settle(t, l, false)
	}
	p.close(t, l)
	p.cache.Release(l.claim)
	switch ending {
	case Completed:
		p.Advance()
		p.succeed()
		p.learn(t, l, usage)
	case Failed:
		p.failing = true
	case Unreachable:
		p.unreachable()
	case Abandoned:
	}
}

func (p *Replica) learn(now float64, l *Lease, usage Usage) {
	p.residence.add(now - l.sentAt)
	if usage.OutputTokens > 0 {
		p.pool.outputTokens.add(float64(usage.OutputTokens))
	}
	work := p.learnPrompt(l, usage)
	p.sent = p.sent.Plus(work, 1).Plus(l.work, -1)
	mean, prefilled := p.read(now).since(l.since)
	switch {
	case l.answered && l.hadRoom:
		p.model.LearnTTFT(work, l.ahead, l.batch, l.since.at-l.sentAt)
	case usage.Prefill > 0:
		p.model.LearnTTFT(work, predictor.Work{}, l.batch, usage.Prefill.Seconds())
	case !l.streamed && l.hadRoom && usage.PromptTokens > 0:
		p.model.LearnWhole(prefilled, float64(usage.OutputTokens), mean, now-l.sentAt)
	}
	p.pool.prefill.add(p.model.Prefill(work))

	const enoughGaps = 4
	if gaps := float64(usage.OutputTokens - 1); l.answered && gaps >= enoughGaps {
		p.model.LearnStep(mean, p.model.Prefill(prefilled)/gaps, (now-l.since.at)/gaps)
	}
}

// learnPrompt corrects bytes per token and the prefix index, and returns the work that was really done.
func (p *Replica) learnPrompt(l *Lease, usage Usage) predictor.Work {
	if usage.PromptTokens <= 0 {
		return l.work
	}
	tokens := float64(usage.PromptTokens)
	// In a short prompt the chat template's own tokens would swamp the ratio.
	if l.whole && l.bytes >= 2*kvtier.BlockBytes {
		p.pool.bytesPerToken.add(min(max(float64(l.bytes)/tokens, 0.5), 16))
	}
	p.reportsCache = p.reportsCache || usage.CachedTokens > 0
	if !usage.HasCached && !p.reportsCache {
		return predictor.Prefill(tokens, tokens*l.cached/l.tokens)
	}
	cached := math.Min(float64(usage.CachedTokens), tokens)
	if !p.removed {
		p.cache.Correct(l.claim, int(math.Ceil(cached/tokens*float64(l.blocks))))
	}
	return predictor.Prefill(tokens, cached)
}
