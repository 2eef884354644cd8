// Package scaling compares autoscalers in the simulator. All of them have the gateway's router.
package scaling

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headway-gateway/headway/bench/internal/sim"
	"github.com/headway-gateway/headway/bench/internal/simengine"
	"github.com/headway-gateway/headway/bench/internal/trace"
	"github.com/headway-gateway/headway/internal/dispatch"
	"github.com/headway-gateway/headway/router"
)

// The fixed inputs. Times are in seconds.
const (
	leastReplicas, mostReplicas = 1, 32
	ttftTarget, tokenGapTarget  = 2.0, 0.1
	longestShift                = 30
	tick                        = 0.1
)

// Overlay lays copies of a load over each other, each a little later. No two requests share a prefix.
func Overlay(load trace.Load, copies int, seed uint64) (all trace.Load) {
	rng := rand.New(rand.NewPCG(seed, 5))
	for range copies {
		shift := longestShift * rng.Float64()
		for _, r := range load {
			all = append(all, &trace.Request{At: r.At + shift, Prompt: r.Prompt, Output: r.Output, Streamed: true})
		}
	}
	slices.SortStableFunc(all, func(a, b *trace.Request) int { return cmp.Compare(a.At, b.At) })
	return all
}

// An Outcome is how a scaler did, without the first tenth of the requests.
type Outcome struct {
	// Misses is the share of requests that were refused, or over either target.
	Misses   float64 `json:"misses"`
	GPUHours float64 `json:"gpu_hours"`
}

// A scaler is asked at each tick, and returns the replicas that it wants.
type scaler func(*pool) int

// A pool is the gateway, with replicas that come and go. One is paid for from its order until it has drained.
type pool struct {
	*sim.Headway
	world     *sim.World
	startTime float64
	ready     []int
	draining  []int
	starting  []*order
	// ended has the requests that have ended, and arrived counts all.
	ended   []*sim.Flight
	arrived int
	seconds float64 // paid for
}

type order struct{ cancelled bool }

func run(load trace.Load, startTime float64, seed uint64, newScaler func(*pool) scaler) Outcome {
	p, warmUp := &pool{startTime: startTime}, len(load)/10
	setup := sim.Setup{Load: load, Seed: seed, BeforeRequest: func(_ *sim.World, n int) {
		if p.arrived++; n == warmUp {
			p.seconds = 0
		}
	}}
	flights := sim.Run(setup, func(w *sim.World) sim.Rule {
		p.world, p.Headway = w, sim.NewHeadway(w, router.LearnedTTFT, 0)
		p.Elastic = dispatch.Elastic{Pool: "pool", TokenGap: time.Duration(tokenGapTarget * float64(time.Second))}
		p.addReady()
		wanted := newScaler(p)
		w.Every(func() float64 {
			p.resize(min(max(wanted(p), leastReplicas), mostReplicas))
			p.seconds += tick * float64(p.size()+len(p.draining))
			return tick
		})
		return p
	})
	missed := 0
	for _, f := range flights[warmUp:] {
		if f.Refused || f.TTFT > ttftTarget || tokenGap(f) > tokenGapTarget {
			missed++
		}
	}
	return Outcome{float64(missed) / float64(len(flights)-warmUp), p.seconds / 3600}
}

func tokenGap(f *sim.Flight) float64 { return (f.Total - f.TTFT) / float64(max(f.Result.Output-1, 1)) }

// Finish implements sim.Rule.
func (p *pool) Finish(f *sim.Flight) {
	p.Headway.Finish(f)
	p.ended, f.State = append(p.ended, f), nil
}

func (p *pool) size() int { return len(p.ready) + len(p.starting) }

func (p *pool) addReady() {
	index := p.world.AddEngine(simengine.Spec{Timing: simengine.Linear})
	p.Add(index)
	p.ready = append(p.ready, index)
}

// resize is the same for every scaler. It takes back a replica that still drains before it orders a new one.
func (p *pool) resize(wanted int) {
	for p.size() < wanted && len(p.draining) > 0 {
		p.SetDraining(p.draining[0], false)
		p.ready, p.draining = append(p.ready, p.draining[0]), p.draining[1:]
	}
	for p.size() < wanted {
		o := new(order)
		p.starting = append(p.starting, o)
		p.world.At(p.world.Now+p.startTime, func() {
			if !o.cancelled {
				p.starting = p.starting[1:]
				p.addReady()
			}
		})
	}
	for p.size() > wanted && len(p.starting) > 0 {
		p.starting[len(p.starting)-1].cancelled, p.starting = true, p.starting[:len(p.starting)-1]
	}
	for p.size() > wanted {
		idlest := slices.MinFunc(p.ready, func(a, b int) int { return p.InFlight(a) - p.InFlight(b) })
		p.SetDraining(idlest, true)
		p.ready, p.draining = slices.DeleteFunc(p.ready, func(i int) bool { return i == idlest }), append(p.draining, idlest)
	}
	p.draining = slices.DeleteFunc(p.draining, func(i int) bool {
		drained := p.InFlight(i) == 0
		if drained {
			p.Remove(i)
		}
		return drained
	})
}
