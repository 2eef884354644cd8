// Package router chooses a replica for each request, and keeps the ledger of load and health that
// the choice rests on.
//
// It does no I/O and takes the time as an argument, so a simulator can run it. Nothing in it is
// safe for concurrent use, except where a method says so.
package router

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headway-gateway/headway/kvtier"
	"github.com/headway-gateway/headway/predictor"
)

// A Policy is a rule for choosing among the replicas that can serve a request.
type Policy string

// The policies. All of them skip unhealthy replicas and those whose context is too short.
const (
	// LearnedTTFT takes the lowest cost in seconds, and holds a request until that replica is ready for it.
	LearnedTTFT Policy = "learned-ttft"
	// RoundRobin takes replicas in turn.
	RoundRobin Policy = "round-robin"
	// LeastRequests takes the replica with the fewest requests in flight.
	LeastRequests Policy = "least-requests"
)

// ParsePolicy returns the policy of that name.
func ParsePolicy(name string) (Policy, error) {
	if p := Policy(name); p == LearnedTTFT || p == RoundRobin || p == LeastRequests {
		return p, nil
	}
	return "", fmt.Errorf("unknown policy %q: use %s, %s or %s", name, LearnedTTFT, RoundRobin, LeastRequests)
}

// Options set up a Router. The zero value gives the defaults.
type Options struct {
	// Policy defaults to LearnedTTFT.
	Policy Policy
	// IndexBytes caps the prefix index's memory, by default at 256 MiB.
	IndexBytes int
	// FreezeAfter is the shortest silence after which a busy replica counts as frozen, by default 10 s.
	FreezeAfter time.Duration
	// EjectFor is how long a first ejection lasts, by default 30 s. Repeats last up to ten times that.
	EjectFor time.Duration
}

// A Router holds a fleet's replicas, grouped by the models they serve.
type Router struct {
	options  Options
	epoch    time.Time // times inside are seconds since this, which keeps a pick's loop cheap
	index    *kvtier.Index
	replicas []*Replica
	byModel  map[string][]*Replica
	anyModel []*Replica
	pools    map[string]*pool

	picks     uint64
	round     uint64
	checkedAt float64
	windowAt  int

	shortlist, sampled []*Replica // scratch for Pick
}

// A pool is what replicas of the same models learn together.
type pool struct {
	model          *predictor.Model
	bytesPerToken  average
	outputTokens   average
	prefill        average // seconds
	prompt, cached average // a request's tokens, and those of them that some cache holds
	reuseAfter     average // how many requests pass before an idle prefix is wanted again
	members        []*Replica
}

// New returns a router with no replicas.
func New(now time.Time, options Options) *Router {
	options = options.withDefaults()
	return &Router{options: options, epoch: now, index: kvtier.NewIndex(options.IndexBytes), round: 1}
}

func (o Options) withDefaults() Options {
	if o.Policy == "" {
		o.Policy = LearnedTTFT
	}
	if o.IndexBytes == 0 {
		o.IndexBytes = 256 << 20
	}
	if o.FreezeAfter == 0 {
		o.FreezeAfter = 10 * time.Second
	}
	if o.EjectFor == 0 {
		o.EjectFor = 30 * time.Second
	}
	return o
}

// Add adds a replica, which is down and serves nothing until SetOffer and SetUp say otherwise.
func (r *Router) Add(name string) *Replica {
	replica := &Replica{name: name, cache: r.index.NewCache(), ledger: ledger{residence: average{value: 5}}}
	r.replicas = append(r.replicas, replica)
	r.regroup()
	return replica
}

// Remove stops new requests from going to the replica. Its open leases must still be finished.
func (r *Router) Remove(replica *Replica) {
	if replica.removed {
		return
	}
	replica.removed = true
	replica.cache.Close()
	r.replicas = slices.DeleteFunc(r.replicas, func(other *Replica) bool { return other == replica })
	r.regroup()
}

// SetOffer records what the replica serves.
func (r *Router) SetOffer(replica *Replica, offer Offer) {
	old := replica.offer
	replica.offer = offer
	if !slices.Equal(old.Models, offer.Models) || !slices.Equal(old.Adapters, offer.Adapters) || old.AnyModel != offer.AnyModel {
		r.regroup()
	}
}

// IndexBytes estimates the prefix index's memory.
func (r *Router) IndexBytes() int { return r.index.Bytes() }

// regroup rebuilds the tables whole. What a pool has learned lasts as long as it has a member.
func (r *Router) regroup() {
	old := r.pools
	r.byModel, r.anyModel, r.pools = map[string][]*Replica{}, nil, map[string]*pool{}
	for _, replica := range r.replicas {
		for _, model := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(replica.offer.Models, replica.offer.Adapters)))) {
			r.byModel[model] = append(r.byModel[model], replica)
		}
		if replica.offer.AnyModel {
			r.anyModel = append(r.anyModel, replica)
		}

		key := strings.Join(slices.Sorted(slices.Values(replica.offer.Models)), "\n")
		p := r.pools[key]
		if p == nil {
			if p = old[key]; p == nil {
				p = newPool()
			}
			p.members, r.pools[key] = nil, p
		}
		p.members = append(p.members, replica)
		if replica.pool != p {
			replica.pool, replica.model = p, predictor.New(p.model)
		}
	}
}

func newPool() *pool {
	return &pool{
		model:         predictor.New(nil),
		bytesPerToken: average{value: 4},
		outputTokens:  average{value: 200},
		prefill:       average{value: 0.05},
	}
}

// reuse returns the share of prompt tokens that come back while they are cached.
func (p *pool) reuse() float64 { return p.cached.value / max(p.prompt.value, 1) }

func (r *Router) seconds(t time.Time) float64 { return t.Sub(r.epoch).Seconds() }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// An average is the mean of the last few dozen values. The first one replaces the starting guess.
type average struct {
	value float64
	count int
}

func (a *average) add(x float64) {
	a.count = min(a.count+1, 32)
	a.value += (x - a.value) / float64(a.count)
}
