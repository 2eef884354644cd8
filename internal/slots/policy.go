package slots

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// halfLife is how soon a use counts for half. People come back to a conversation within minutes, or seldom at all.
const halfLife = 10 * time.Minute

// demand is how often a conversation has been asked for, with older uses fading.
type demand struct {
	uses float64
	last time.Time
}

func (d demand) and(other demand) demand {
	if other.last.After(d.last) {
		d, other = other, d
	}
	return demand{d.uses + other.uses*math.Exp2(-float64(d.last.Sub(other.last))/float64(halfLife)), d.last}
}

// worthOf returns the time that keeping a file is expected to save, per byte. It is a logarithm that rises for
// new uses where old ones would have to fade, so worths from any two moments compare, and none underflows.
func worthOf(recompute time.Duration, bytes int64, d demand) float64 {
	return math.Log2(recompute.Seconds()*d.uses/float64(bytes)) + float64(d.last.UnixMilli())/float64(halfLife.Milliseconds())
}

// A bid is a file's claim to room in a tier.
type bid struct {
	key   string
	bytes int64
	worth float64
}

// A room is what a tier has free. It is negative if the tier is over its budget.
type room struct {
	bytes int64
	files int
}

func (r room) holds(b bid) bool { return r.bytes >= b.bytes && r.files > 0 }
func (r room) and(b bid) room   { return room{r.bytes + b.bytes, r.files + 1} }

// makeRoom returns the files that must go for a newcomer, which displaces only what is worth no more than itself.
// If that is not enough, none goes. It reorders held.
func makeRoom(held []bid, free room, newcomer bid) (losers []bid, fits bool) {
	slices.SortFunc(held, func(a, b bid) int { return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(a.key, b.key)) })
	n := 0
	for ; !free.holds(newcomer); n++ {
		if n == len(held) || held[n].worth > newcomer.worth {
			return nil, false
		}
		free = free.and(held[n])
	}
	// A large loser may have freed enough for smaller ones before it to stay.
	for _, b := range slices.Backward(held[:n]) {
		if less := (room{free.bytes - b.bytes, free.files - 1}); less.holds(newcomer) {
			free = less
		} else {
			losers = append(losers, b)
		}
	}
	return losers, true
}
