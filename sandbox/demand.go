// Package sandbox sizes a warm pool of sandboxes: from the claims on it, and from the requests to models that lead to claims.
//
// It does no I/O and takes the time as an argument, so a simulator can run it. Nothing in it is safe for concurrent use.
package sandbox

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Interval is the longest that may pass between calls of Warm for its answers to come in time.
const Interval = 100 * time.Millisecond

// Times are in seconds.
const (
	// A sandbox is worth keeping warm if it spares a cold claim once in this time.
	worth = 60
	// A sandbox that is no longer needed waits this long, or as long as a refill if that is more, for a claim to take it.
	grace = 5
	// assumedRefill stands in until one has been measured.
	assumedRefill = 1
	// maxRounds is how many refills ahead a burst is prepared for.
	maxRounds = 64
)

// Refill is how fast a pool fills.
type Refill struct {
	// Time is what one start takes, or zero if that is not known.
	Time time.Duration
	// AtOnce is how many starts run side by side, or zero if there is no limit.
	AtOnce int
}

// Demand is that for one template. It learns how often and how soon requests lead to claims. The zero value is ready for use.
type Demand struct {
	leads []*lead
	odds  [kinds][stages]odds
	// unexplained claims follow from no request. sudden ones come with less notice than a refill needs, and count by how much less.
	unexplained, sudden meter
	refill              float64
	draws               float64

	// level is the last answer less the claims since. It has been above the need from spareSince, when the need was at most recentNeed.
	level, recentNeed int
	spareSince        time.Time
}

// Claimed notes that a sandbox has been asked for, whether or not one was warm.
func (d *Demand) Claimed(now time.Time) {
	d.expire(now)
	notice := 0.0
	if i := d.likelyCause(now); i < 0 {
		d.unexplained.add(now, 1)
	} else {
		notice = now.Sub(d.leads[i].seen).Seconds()
		d.settle(d.leads[i], now, true)
		d.leads = slices.Delete(d.leads, i, i+1)
	}
	d.sudden.add(now, max(0, 1-notice/d.horizon()))
	d.level = max(0, d.level-1)
}

// likelyCause draws one of the leads by how likely each is to claim just now, or -1 for none. Always taking the likeliest
// would confirm whatever was believed at first.
func (d *Demand) likelyCause(now time.Time) int {
	const leastRate = 1.0 / 600
	total := d.unexplained.steady(now) + leastRate
	for _, l := range d.leads {
		total += d.hazard(l, now)
	}
	_, d.draws = math.Modf(d.draws + math.Phi) // spreads more evenly than chance, and needs no seed
	left := d.draws * total
	for i, l := range d.leads {
		if left -= d.hazard(l, now); left < 0 {
			return i
		}
	}
	return -1
}

func (d *Demand) hazard(l *lead, now time.Time) float64 {
	return d.odds[l.kind][l.stage].hazard(l.stage, l.age(now))
}

// horizon is how soon a sandbox can be had, at worst.
func (d *Demand) horizon() float64 { return cmp.Or(d.refill, assumedRefill) + Interval.Seconds() }

// Warm returns how many sandboxes should be warm or starting. Ask soon after each event, and at least once an Interval.
// Its cost grows with the number of open requests.
func (d *Demand) Warm(now time.Time, refill Refill) int {
	d.expire(now)
	d.refill = max(0, refill.Time.Seconds())
	need := d.need(now, refill.AtOnce)
	d.recentNeed = max(d.recentNeed, need)
	if need >= d.level || now.Sub(d.spareSince).Seconds() >= max(grace, d.refill) {
		d.level, d.recentNeed, d.spareSince = max(need, min(d.level, d.recentNeed)), 0, now
	}
	return d.level
}

// need covers the claims that may come within one refill, and those later ones that further rounds of refills would be too few for.
func (d *Demand) need(now time.Time, atOnce int) (need int) {
	cohorts, rate := d.cohorts(now), d.sudden.rate(now)
	risk := min(d.horizon()/worth, 0.1)
	for round := 0; round < maxRounds; round += 1 + round/4 {
		span := d.horizon() + float64(round)*cmp.Or(d.refill, assumedRefill)
		claims := count{mean: rate * span, variance: rate * span}
		for _, c := range cohorts {
			claims.add(c.size, c.odds.within(c.stage, c.age, span))
		}
		need = max(need, claims.most(risk)-round*atOnce)
		if atOnce <= 0 || round*atOnce >= len(d.leads) {
			break
		}
	}
	return need
}

// A cohort is the leads that have the same odds.
type cohort struct {
	odds      *odds
	stage     stage
	age, size int
}

func (d *Demand) cohorts(now time.Time) (all []cohort) {
	var places [kinds][stages][bins]int16
	for _, l := range d.leads {
		age := l.age(now)
		place := &places[l.kind][l.stage][age]
		if *place == 0 {
			all = append(all, cohort{odds: &d.odds[l.kind][l.stage], stage: l.stage, age: age})
			*place = int16(len(all))
		}
		all[*place-1].size++
	}
	return all
}
