package sandbox

import (
	"math"
	"time"
)

// A count is a number of claims that is yet to be seen.
type count struct{ mean, variance float64 }

// add takes in leads that each claim with the same chance.
func (c *count) add(leads int, chance float64) {
	c.mean += float64(leads) * chance
	c.variance += float64(leads) * chance * (1 - chance)
}

// most returns the largest number that is reached with at least that chance, in the binomial distribution of the same mean
// and variance. That is Poisson's for claims out of the blue, and narrows as more of them are foreseen.
func (c count) most(chance float64) int {
	if c.mean < chance {
		return 0
	}
	p := min(max(1-c.variance/c.mean, 1e-6), 0.99)
	trials := c.mean / p
	// In logarithms, since the chance of none is too small for a float once hundreds are expected.
	exactly, above := trials*math.Log1p(-p), 1.0
	for n := 0.0; ; n++ {
		if above -= math.Exp(exactly); above < chance || n >= trials {
			return int(n)
		}
		exactly += math.Log((trials - n) / (n + 1) * p / (1 - p))
	}
}

// A meter averages a rate over a short time and a long one, in seconds.
type meter struct {
	at          time.Time
	short, long float64
}

const shortSpan, longSpan = 3, 120

func (m *meter) add(now time.Time, amount float64) {
	m.advance(now)
	m.short, m.long = m.short+amount/shortSpan, m.long+amount/longSpan
}

func (m *meter) advance(now time.Time) {
	if elapsed := now.Sub(m.at).Seconds(); elapsed > 0 {
		m.at, m.short, m.long = now, m.short*math.Exp(-elapsed/shortSpan), m.long*math.Exp(-elapsed/longSpan)
	}
}

func (m *meter) steady(now time.Time) float64 {
	m.advance(now)
	return m.long
}

// rate follows the short average up as far as that is beyond chance, and the long one down.
func (m *meter) rate(now time.Time) float64 {
	m.advance(now)
	chance := (1 + 2*math.Sqrt(m.long*shortSpan/2)) / shortSpan
	return max(m.long, m.short-chance)
}
