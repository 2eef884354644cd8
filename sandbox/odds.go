package sandbox

import "math"

// Ages and spans, in seconds, fall into bins. The first ends at firstEdge, and each edge is growth times the last.
const (
	bins, firstEdge, growth = 32, 0.025, 1.4
	// memory is about how many leads the odds at one age rest on.
	memory = 256
)

// edges has each bin's end.
var edges = func() (e [bins]float64) {
	for i := range e {
		e[i] = firstEdge * math.Pow(growth, float64(i))
	}
	return e
}()

func binOf(seconds float64) (bin int) {
	for bin < bins-1 && seconds >= edges[bin] {
		bin++
	}
	return bin
}

func bounds(bin int) (from, to float64) {
	if bin > 0 {
		from = edges[bin-1]
	}
	return from, edges[bin]
}

// odds are a life table for the leads of one kind in one stage. They assume no shape, since a claim may follow its cause
// after a fixed time, a widely spread one, or never.
type odds [bins]struct {
	// spent is the time that leads have spent at this age, and before[i] the part of it that was within edges[i] of their claim.
	spent  float64
	before [bins]float64
}

// learn takes a lead that stayed in the stage for a time, and was settled at another. Both count from the stage's start.
func (o *odds) learn(stayed, settled float64, claimed bool) {
	for age := range binOf(stayed) + 1 {
		from, to := bounds(age)
		to = max(from, min(to, stayed))
		row := &o[age]
		row.spent += to - from - row.spent/memory
		for i, span := range edges {
			if row.before[i] -= row.before[i] / memory; claimed {
				row.before[i] += max(0, to-max(from, settled-span))
			}
		}
	}
}

// within returns the chance that a lead of this age claims within the span.
func (o *odds) within(s stage, age int, span float64) float64 {
	row, bin := &o[age], binOf(span)
	from, to := bounds(bin)
	before := 0.0
	if bin > 0 {
		before = row.before[bin-1]
	}
	before += (row.before[bin] - before) * min(1, (span-from)/(to-from))

	// A guess counts as one lead. It serves until there are others, and keeps every chance above zero, so that it can be learned.
	from, to = bounds(age)
	return (before + (to-from)*guess(s, to, span)) / (row.spent + to - from)
}

// guess expects half of all leads to claim, and the sooner the further they have come. The longer one has waited, the longer it will.
func guess(s stage, age, span float64) float64 {
	usualWait := [stages]float64{offered: 10, calling: 2, answered: 0.1}[s]
	return span / (span + usualWait + age) * usualWait / (2*usualWait + age)
}

// hazard returns the rate at which leads of this age claim.
func (o *odds) hazard(s stage, age int) float64 {
	const instant = firstEdge
	return o.within(s, age, instant) / instant
}
