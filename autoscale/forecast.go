package autoscale

import (
	"math"
	"slices"
)

// Times here are in seconds, and rates in full replicas.
const (
	// The rate is an average over leastSpan, or over spanRequests' work if that is longer: a few slow requests are no flood.
	leastSpan, spanRequests = 2, 12
	// The rate is rising when it leads an average that is slower times as long by risingNoises.
	slower, risingNoises = 1.75, 1.35
	// A climb is measured within a period, and counts from climbNoises beyond chance at each end.
	period, climbNoises = 60, 1.5
	// periods is how long a burst is remembered.
	periods = 11
)

// A forecast follows the rate of work, and how suddenly it has been climbing.
type forecast struct {
	rate, slowRate float64
	// price and square are the mean of recent requests' work, and of its square.
	price, square float64
	priced        int
	// low is the least rate in this period. climbs has the most that it rose from there, this period's first.
	low, age float64
	climbs   [periods]float64
}

func (f *forecast) add(elapsed float64, o Observation) {
	const memory = 256 // requests
	if o.Priced > 0 {
		f.priced = min(f.priced+o.Priced, max(memory, o.Priced))
		each, weight := o.Work/float64(o.Priced), float64(o.Priced)/float64(f.priced)
		f.price, f.square = f.price+weight*(each-f.price), f.square+weight*(each*each-f.square)
	}
	work := o.Work + f.price*float64(o.Requests-o.Priced)
	f.rate, f.slowRate = average(f.rate, work, elapsed, f.span()), average(f.slowRate, work, elapsed, slower*f.span())

	chance := climbNoises * f.noise()
	f.low = min(f.low, f.rate+chance)
	f.climbs[0] = max(f.climbs[0], f.rate-chance-f.low)
	if f.age += elapsed; f.age >= period {
		copy(f.climbs[1:], f.climbs[:])
		f.climbs[0], f.low, f.age = 0, f.rate+chance, 0
	}
}

// surge is the second highest climb, so that a single step in the load teaches nothing.
func (f *forecast) surge() float64 {
	sorted := f.climbs
	slices.Sort(sorted[:])
	return sorted[periods-2]
}

// average moves an exponential average of a rate on, by work that came evenly over the elapsed time.
func average(rate, work, elapsed, span float64) float64 {
	elapsed = max(elapsed, 1e-9)
	return rate - (work/elapsed-rate)*math.Expm1(-elapsed/span)
}

// grain is the size of the request that a second of work usually belongs to, so rare large ones count for much.
func (f *forecast) grain() float64 { return f.square / max(f.price, 1e-9) }

func (f *forecast) span() float64 { return max(leastSpan, spanRequests*f.grain()) }

// noise is about how far the rate strays when requests come at random.
func (f *forecast) noise() float64 { return math.Sqrt(f.rate * f.grain() / f.span()) }

func (f *forecast) rising() bool { return f.rate-f.slowRate > risingNoises*f.noise() }
