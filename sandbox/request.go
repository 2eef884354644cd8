package sandbox

import (
	"slices"
	"time"
)

const (
	// Requests and calls beyond these numbers are not followed, and their claims count towards the plain rate.
	maxLeads, maxCalls = 4096, 32
	// A claim is put down to an answer for this long after its end, and to an open request for longestOpen.
	longestDelay, longestOpen = 10 * time.Second, 10 * time.Minute
)

// An Offer is a request to a model that offers one of the template's tools.
type Offer struct {
	// Streamed is set if its answer is, so that a call shows before its end.
	Streamed bool
	// Repeat is set if its conversation has called such a tool before, and so may have a sandbox already.
	Repeat bool
}

// kinds counts the different offers.
const kinds = 4

func (o Offer) kind() (kind int) {
	if o.Streamed {
		kind |= 1
	}
	if o.Repeat {
		kind |= 2
	}
	return kind
}

// A stage is how far a request has come on its way to a claim.
type stage int

const (
	offered stage = iota
	calling
	answered
	stages
)

// A lead is what may become one claim: a request with its first call, or a further call.
type lead struct {
	kind  int
	stage stage
	seen  time.Time
	// since has the start of each stage that it has been in.
	since   [stages]time.Time
	settled bool
}

func (l *lead) age(now time.Time) int { return binOf(now.Sub(l.since[l.stage]).Seconds()) }

func (l *lead) enter(s stage, now time.Time) { l.stage, l.since[s] = s, now }

// A Request is an Offer that is being answered.
type Request struct {
	demand *Demand
	offer  Offer
	leads  []*lead
	calls  int
	ended  bool
}

// Offered notes a request's arrival.
func (d *Demand) Offered(now time.Time, offer Offer) *Request {
	r := &Request{demand: d, offer: offer}
	r.follow(now, offered)
	return r
}

func (r *Request) follow(now time.Time, from stage) {
	if d := r.demand; len(d.leads) < maxLeads {
		l := &lead{kind: r.offer.kind(), seen: now}
		l.enter(from, now)
		d.leads, r.leads = append(d.leads, l), append(r.leads, l)
	}
}

// Called notes that the answer has begun a call of one of the template's tools.
func (r *Request) Called(now time.Time) {
	switch r.calls++; {
	case r.ended || r.calls > maxCalls:
	case r.calls == 1 && len(r.leads) == 1:
		r.leads[0].enter(calling, now)
	default:
		r.follow(now, calling)
	}
	r.offer.Repeat = true
}

// Ended notes the answer's end, whole or not. Calls after the first do nothing.
func (r *Request) Ended(now time.Time) {
	for _, l := range r.leads {
		if l.stage == calling {
			l.enter(answered, now)
		} else {
			r.demand.settle(l, now, false)
		}
	}
	r.leads, r.ended = nil, true
}

// settle learns from what became of a lead.
func (d *Demand) settle(l *lead, now time.Time, claimed bool) {
	if l.settled {
		return
	}
	l.settled = true
	until := now
	for s := l.stage; s >= offered && !l.since[s].IsZero(); s-- {
		d.odds[l.kind][s].learn(until.Sub(l.since[s]).Seconds(), now.Sub(l.since[s]).Seconds(), claimed)
		until = l.since[s]
	}
}

func (d *Demand) expire(now time.Time) {
	d.leads = slices.DeleteFunc(d.leads, func(l *lead) bool {
		patience := longestOpen
		if l.stage == answered {
			patience = longestDelay
		}
		if end := l.since[l.stage].Add(patience); now.After(end) {
			d.settle(l, end, false)
		}
		return l.settled
	})
}
