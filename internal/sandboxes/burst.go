package sandboxes

import "time"

// A burst is warm claims that come far faster than refills could follow. Those wait for its end, as they would only
// take its CPU.
type burst struct {
	last, ends time.Time
	claims     int
	// over fires at its end.
	over *time.Timer
}

func (b *burst) lasts() bool { return time.Now().Before(b.ends) }

// note takes a claim, and the time between refills at their fastest. Any claim may be the first of a burst.
func (b *burst) note(refillGap time.Duration) {
	const factor, surelyAfter = 5, 8
	now, lull := time.Now(), min(refillGap/factor, 50*time.Millisecond)
	if now.Sub(b.last) >= lull {
		b.claims = 0
	}
	if b.last, b.claims = now, b.claims+1; b.claims >= surelyAfter {
		lull *= factor
	}
	if now.Add(lull).After(b.ends) {
		b.ends = now.Add(lull)
		b.over.Reset(lull)
	}
}
