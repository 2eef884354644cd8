package router

import (
	"math"
	"slices"
	"time"

	"github.com/headway-gateway/headway/kvtier"
	"github.com/headway-gateway/headway/predictor"
)

// fetching is a lease's part in a pool with tiers.
type fetching struct {
	fetch              fetch
	startsAt, loadedAt float64 // its load, as predicted
	timed              bool    // it waits for nothing else that is known of
	others             predictor.Work
	half               *Lease

	// guessed marks the tiers that are inferred. The claims are what those had on record.
	guessed [kvtier.Shared + 1]bool
	claims  [kvtier.Shared + 1]kvtier.Claim
}

// Fetch returns what the lease's replica is to load, or its Prefiller if it has one.
func (l *Lease) Fetch() Fetch {
	if l.Half() != nil {
		return l.half.told
	}
	return l.told
}

func (l *Lease) guesses() bool { return slices.Contains(l.guessed[:], true) }

func (l *Lease) loads() bool { return l.fetching != nil && l.fetch.from != fromGPU }

// takeOn books the load on its links.
func (l *Lease) takeOn(f fetch) {
	l.fetching = &fetching{fetch: f, startsAt: l.sentAt + f.waits, loadedAt: l.sentAt + f.takes(), timed: l.load.HadRoom}
	for from, seconds := range f.seconds[:fromPrefiller] {
		if seconds > 0 {
			l.replica.linkFree[from] = max(l.replica.linkFree[from], l.sentAt) + seconds
		}
	}
	l.load.HadRoom = l.load.HadRoom && !l.loads()
}

// doWithout books the work that a fetch would have saved.
func (l *Lease) doWithout(now float64) {
	if l.finished || l.answered {
		return
	}
	p, work := l.replica, predictor.Prefill(l.load.Tokens, l.fetch.onGPU)
	p.sent = p.sent.Plus(work, 1).Plus(l.work, -1)
	l.load.Cached, l.work, l.prefill = l.fetch.onGPU, work, p.model.Prefill(work)
	l.predicted += now - l.sentAt + l.prefill
	p.freeAt = max(p.freeAt, now) + l.prefill
	l.fetch, l.dueAt, l.loadedAt, l.timed = fetch{onGPU: l.fetch.onGPU, reach: l.fetch.onGPU}, p.freeAt, now, false
}

// Restored says how the restoring of the lease's Saved copy went: from which tier it came in the end, and how long that took.
func (r *Router) Restored(now time.Time, l *Lease, from kvtier.Tier, took time.Duration, ok bool) {
	if !l.told.Restore {
		return
	}
	t, p := r.seconds(now), l.replica
	if l.loadedAt, p.linkFree[l.fetch.from] = t, t; ok {
		p.learnRate(t, source(from), l.fetch.last, took.Seconds())
	} else {
		l.doWithout(t)
	}
}

// loading counts the requests that were predicted to be loading at some time since then.
func (p *Replica) loading(since float64) (count int) {
	for _, l := range p.unanswered {
		if l.loads() && l.loadedAt > since {
			count++
		}
	}
	return count
}

func (l *Lease) noteFirstToken(now float64) {
	if l.fetching != nil {
		_, prefilled := l.replica.read(now).since(l.since)
		l.others = prefilled.Plus(l.work, -1)
	}
}

// learnLoad learns from the time that a request's own prefill does not explain, and reports whether it loaded anything.
func (p *Replica) learnLoad(now float64, l *Lease, work predictor.Work, usage Usage) (loaded bool) {
	if l.fetching == nil || l.fetch.restore || p.removed {
		return false
	}
	f := &l.fetch
	cached := f.reach
	if usage.PromptTokens > 0 {
		cached = l.load.Tokens * (1 - work.Tokens/float64(usage.PromptTokens))
	}
	// An answer's own tokens come back in the next turn, and bytes map to tokens only roughly.
	const leastTokens, leastShare = 256, 0.1
	loaded = cached-f.onGPU > max(leastTokens, leastShare*l.load.Tokens)
	seconds := math.NaN()
	if loaded && l.answered && l.timed {
		seconds = l.since.at - l.startsAt - p.model.Overhead(l.batch) - p.model.Prefill(work)
		if p.model.Prefill(l.others) > f.loading()/2 || l.startsAt-l.sentAt > f.loading() && f.from != fromPrefiller {
			seconds = math.NaN()
		}
	}
	if l.guesses() && f.from <= fromShared && (usage.HasCached || p.reportsCache) {
		p.inferTiers(now, l, cached, seconds)
	} else if loaded && l.loads() && math.Abs(cached-f.reach) < f.last/4 {
		p.learnRate(now, f.from, f.last, seconds-(f.loading()-f.seconds[f.from]))
	}
	return loaded && (l.loads() || l.guesses())
}

// inferTiers works out which tier a reply's cached tokens came from, by how long they took. It teaches that tier its
// rate and that it keeps prefixes of such an age, and the faster ones that they do not.
func (p *Replica) inferTiers(now float64, l *Lease, cached, seconds float64) {
	f, blocksPerToken := &l.fetch, float64(l.blocks)/l.load.Tokens
	reused, onGPU := int(math.Ceil(cached*blocksPerToken)), int(f.onGPU*blocksPerToken)
	came := max(f.from, fromRAM)
	if perToken := seconds / (cached - f.onGPU); perToken > 0 {
		for came = fromRAM; came < fromShared && (!l.explains(came, reused) || p.isSlowerThan(came, perToken)); {
			came++
		}
		p.learnRate(now, came, cached-f.onGPU, seconds)
	}
	for t := fromRAM; t <= fromShared; t++ {
		claim, cache := l.claims[t], p.tier(kvtier.Tier(t))
		switch blocks, _ := claim.Reused(); {
		case cache == nil || blocks-onGPU < sizeable/4:
		case reused < blocks*3/5 && (!f.limited || t <= f.from):
			cache.Correct(claim, reused)
		case t < came:
			cache.Correct(claim, onGPU)
		case t == came && seconds > 0:
			cache.Correct(claim, reused)
		}
	}
}

// explains reports whether the tier was ever given what the replica reused.
func (l *Lease) explains(t source, reused int) bool {
	blocks, _ := l.claims[t].Reused()
	return blocks > reused/2 || t == l.fetch.from
}
