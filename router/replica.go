package router

import (
	"slices"
	"time"

	"github.com/headway-gateway/headway/kvtier"
	"github.com/headway-gateway/headway/predictor"
)

// An Offer is what a replica serves. A size of zero means that it is not known.
type Offer struct {
	// Models are its base models. Replicas with the same ones form a pool.
	Models []string
	// Adapters are further names that it answers to, such as LoRA adapters.
	Adapters []string
	// AnyModel makes it a candidate for models that no replica lists.
	AnyModel bool
	// Standby, if set, names its group of standby replicas. They get the requests that ask for the group,
	// and those for models that no other replica has.
	Standby string
	// Features are what its engine can do.
	Features Features
	// ContextTokens is the longest request that it takes.
	ContextTokens int
	// CacheTokens is the size of its KV memory.
	CacheTokens int
	// Slots is how many requests it works on at once.
	Slots int
}

// names returns the models that it is listed under.
func (o *Offer) names() []string {
	names := slices.Concat(o.Models, o.Adapters)
	if o.AnyModel {
		names = append(names, "")
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A Report is a reading of an engine's own metrics.
type Report struct {
	// Running and Waiting count its requests, from every client.
	Running, Waiting int
	// KVUsage is the share of KV memory that running requests hold. It counts only if HasKVUsage is set.
	KVUsage    float64
	HasKVUsage bool
	// Progress is any number that changes while the engine works. It counts only if HasProgress is set.
	Progress    float64
	HasProgress bool
}

// A Replica is one running engine.
type Replica struct {
	name     string
	offer    Offer
	removed  bool
	draining bool
	pool     *pool
	model    *predictor.Model
	cache    *kvtier.Cache
	// reportsCache is set by the first hit. Until then a missing count may mean that reporting is off.
	reportsCache bool

	ledger
	health

	pickedIn   uint64  // the number of its last pick, which breaks ties
	passedOver float64 // rounds that it has sat idle while busy replicas were chosen
	plan       plan
	nextTurn   float64 // when the request that hesitates for it goes
	leastCost  float64 // what the last pick found its cost to be at least
}

// A ledger is a replica's load as the gateway itself knows it. Reports only add what others sent.
type ledger struct {
	changes   int // counts the events after which a request held for it must be priced again
	batch     predictor.Batch
	mirrored  int     // the requests in the batch that other gateways sent
	footprint float64 // tokens of KV memory that the requests in flight will take
	residence average // seconds for which a request keeps its slot and memory

	unanswered []*Lease       // leases without a first token, in the order sent
	freeAt     float64        // when their prefill is predicted to be over
	sent       predictor.Work // running total
	carried    predictor.Batch
	carriedAt  float64 // carried is batch integrated over time up to here

	report         Report
	reportedAt     float64
	ceiling        int     // the most requests that the engine seems to run at once, or zero
	peakRequests   float64 // most in flight since the last report
	foreignRunning float64
	foreignWaiting float64
	kvOffset       float64 // what the engine reported, less what the ledger expected, in tokens
}

// nominalCacheTokens turns a reported share into tokens when the engine does not give its size.
const nominalCacheTokens = 256_000

// Name returns the name given to Add.
func (p *Replica) Name() string { return p.name }

// Report takes a reading of the replica's metrics.
func (r *Router) Report(now time.Time, p *Replica, report Report) {
	if report.HasProgress && p.report.HasProgress && report.Progress != p.report.Progress {
		p.Advance()
	}
	p.learnCeiling(r.seconds(now), report)
	p.report, p.reportedAt = report, r.seconds(now)

	// The reading was taken at some moment since the last, so only what exceeds our peak is foreign.
	foreign := max(float64(report.Running+report.Waiting)-p.peakRequests, 0)
	p.foreignWaiting = min(foreign, float64(report.Waiting))
	p.foreignRunning = foreign - p.foreignWaiting
	p.peakRequests = p.batch.Requests

	if report.HasKVUsage {
		t := r.seconds(now)
		resident := p.footprint
		for i, l := range p.unanswered {
			// The engine's queue holds the latest requests, and they take no memory yet.
			if len(p.unanswered)-i <= report.Waiting {
				resident -= l.load.Footprint
			} else {
				resident -= l.load.Footprint * l.remaining(t)
			}
		}
		p.kvOffset = report.KVUsage*p.memory() - resident
	} else {
		p.kvOffset = 0
	}
}

// learnCeiling notices a limit that the engine does not publish, such as vLLM's on sequences: requests wait
// there from one report to the next, though it has memory and no prefill to do.
func (p *Replica) learnCeiling(now float64, report Report) {
	const roomy, settled = 0.8, 0.1 // of the memory; seconds
	stalls := report.Waiting > 0 && p.report.Waiting > 0 && report.Running == p.report.Running &&
		p.freeAt < min(p.reportedAt, now-settled) && report.KVUsage < roomy && p.footprint < roomy*p.memory()
	if stalls {
		p.ceiling = report.Running
	} else if report.Running > p.ceiling {
		p.ceiling = 0
	}
}

// slots returns how many requests it may be given, or zero for any number. It is one over a ceiling that was only
// inferred, so that a wrong one is found out.
func (p *Replica) slots() float64 {
	if p.offer.Slots == 0 && p.ceiling > 0 {
		return float64(p.ceiling + 1)
	}
	return float64(p.offer.Slots)
}

func (p *Replica) memory() float64 {
	if p.offer.CacheTokens > 0 {
		return float64(p.offer.CacheTokens)
	}
	return nominalCacheTokens
}

// knowsMemory reports whether there is any ground for saying that a request will not fit.
func (p *Replica) knowsMemory() bool { return p.report.HasKVUsage || p.offer.CacheTokens > 0 }

func (p *ledger) open(now float64, l *Lease) {
	p.carry(now)
	p.changes++
	p.batch.Requests++
	p.batch.Context += l.load.Tokens
	p.footprint += l.load.Footprint
	p.peakRequests = max(p.peakRequests, p.batch.Requests)
	p.sent = p.sent.Plus(l.work, 1)
	p.freeAt = max(p.freeAt, now) + l.prefill
	l.dueAt = p.freeAt
	p.unanswered = append(p.unanswered, l)
}

func (p *ledger) close(now float64, l *Lease) {
	p.carry(now)
	p.changes++
	p.batch.Requests--
	p.batch.Context -= l.load.Tokens
	p.footprint -= l.load.Footprint
}

// settle takes l off the prefill clock and times the rest again. If l has just had its first token,
// the engine is done with whatever was sent before it, and starts on what was sent after.
func (p *ledger) settle(now float64, l *Lease, firstToken bool) {
	at := slices.Index(p.unanswered, l)
	if at < 0 {
		return
	}
	p.unanswered = slices.Delete(p.unanswered, at, at+1)
	p.freeAt, p.changes = 0, p.changes+1
	for i, other := range p.unanswered {
		switch {
		case firstToken && i < at:
			other.dueAt = min(other.dueAt, now)
		case firstToken:
			other.dueAt = max(p.freeAt, now) + other.prefill
		case i >= at:
			other.dueAt = min(other.dueAt, max(p.freeAt, now)+other.prefill)
		}
		p.freeAt = max(p.freeAt, other.dueAt)
	}
}

// ahead returns the prefill that is predicted to be left.
func (p *ledger) ahead(now float64) (work predictor.Work) {
	for _, l := range slices.Backward(p.unanswered) {
		if l.dueAt <= now {
			break
		}
		work = work.Plus(l.work, l.remaining(now))
	}
	return work
}

// A reading is the ledger's running totals at one moment. Two of them tell what happened between.
type reading struct {
	at        float64
	carried   predictor.Batch
	prefilled predictor.Work
}

func (p *ledger) read(now float64) reading {
	p.carry(now)
	return reading{now, p.carried, p.sent.Plus(p.ahead(now), -1)}
}

// since returns the mean batch from an earlier reading up to r, and the prefill done meanwhile.
func (r reading) since(earlier reading) (mean predictor.Batch, prefilled predictor.Work) {
	elapsed := r.at - earlier.at
	mean.Requests, mean.Context = (r.carried.Requests-earlier.carried.Requests)/elapsed, (r.carried.Context-earlier.carried.Context)/elapsed
	prefilled = r.prefilled.Plus(earlier.prefilled, -1)
	return mean, predictor.Work{Tokens: max(prefilled.Tokens, 0), Attention: max(prefilled.Attention, 0)}
}

func (p *ledger) carry(now float64) {
	elapsed := now - p.carriedAt
	p.carried.Requests += elapsed * p.batch.Requests
	p.carried.Context += elapsed * p.batch.Context
	p.carriedAt = now
}

// Status is a snapshot of a replica, for people and metrics.
type Status struct {
	// Up is what probes say. Ejected is set while requests that failed or froze keep traffic away.
	Up, Ejected bool
	// Frozen is set from the moment that nothing on it advances until something does.
	Frozen bool
	// FrozenOn is then a model that it failed to answer for.
	FrozenOn string
	// Draining is as SetDraining left it.
	Draining bool
	// InFlight counts its open leases from Pick, and Mirrored those from Mirror.
	InFlight, Mirrored int
	// Report is the last reading of its metrics.
	Report Report
	// PredictionError is the typical relative error of its recent TTFT predictions.
	PredictionError float64
}

// Status returns the replica's state as of the last Check.
func (p *Replica) Status() Status {
	return Status{
		Up: p.up, Ejected: p.ejected, Frozen: p.frozen, FrozenOn: p.frozenOn, Draining: p.draining,
		InFlight: int(p.batch.Requests) - p.mirrored, Mirrored: p.mirrored, Report: p.report, PredictionError: p.model.Error(),
	}
}
