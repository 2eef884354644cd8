// Package autoscale turns a pool's demand into a number of replicas.
//
// It does no I/O and takes the time as an argument, so a simulator can run it. Nothing in it is safe for concurrent use.
package autoscale

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

var (
	// utilization is the share of a replica's capacity to plan on. The rest absorbs what comes in clumps.
	Utilization = 0.8
	HoldStarts  = 3.0
	HoldLeast   = 20.0
	Ahead       = 1.0
	TrendZ      = 1.0
	Short       = 3.0
	Long        = 60.0
	Spare       = 0.0
)

// Goals are what a pool's owner asks for. The gap between tokens is not among them: it is in the price of each request.
type Goals struct {
	// Min and Max bound the number of replicas.
	Min, Max int
	// TTFT is the target for the time to first token.
	TTFT time.Duration
	// IdleAfter is how long the last replica outlasts the last request, if Min is zero.
	IdleAfter time.Duration
}

// An Observation is a pool's demand and supply. Work is in seconds of a full replica's time.
type Observation struct {
	// Requests counts those that have arrived since the last Step, refused ones too. Work is that of the Priced among them.
	Requests, Priced int
	Work             float64
	// Running and Queued count requests now, and QueuedWork is that of the latter.
	Running, Queued int
	QueuedWork      float64
	// Batch is how many requests a full replica has, or zero if that is not known.
	Batch float64
	// Ready and Starting count replicas. Those that drain are in neither.
	Ready, Starting int
	// Missing, if set, says what part of the demand is not known. The pool then does not shrink.
	Missing string
}

// A Decision is how many replicas there should be, ready or starting.
type Decision struct {
	// Replicas is within the goals' bounds.
	Replicas int
	// Demand is the work that arrives, in full replicas.
	Demand float64
	// Reason is for people.
	Reason string
}

// A Scaler follows one pool.
type Scaler struct {
	goals     Goals
	epoch     time.Time // times inside are seconds since this
	last      float64
	startTime float64
	measured  bool
	forecast  forecast
	peaks     peaks
	// These are the last times at which there was a request, at which all had room, and at which data was missing.
	activeAt, roomAt, blindAt float64
}

// New returns a scaler that has seen nothing, and so does not shrink its pool for a while.
func New(now time.Time, goals Goals) *Scaler {
	const guessedStartTime = 30
	return &Scaler{goals: goals, epoch: now, startTime: guessedStartTime}
}

// SetGoals changes them. What has been measured stays.
func (s *Scaler) SetGoals(goals Goals) { s.goals = goals }

// Started takes the time that a replica needed from the decision until it served.
func (s *Scaler) Started(took time.Duration) {
	if !s.measured {
		s.startTime, s.measured = took.Seconds(), true
	}
	s.startTime += (took.Seconds() - s.startTime) / 3
}

// StartTime returns how far it looks ahead.
func (s *Scaler) StartTime() time.Duration { return seconds(s.startTime) }

// Step should be called several times a second.
func (s *Scaler) Step(now time.Time, o Observation) Decision {
	t := now.Sub(s.epoch).Seconds()
	s.forecast.add(t-s.last, o)
	if s.last = t; o.Requests+o.Running+o.Queued > 0 {
		s.activeAt = t
	}
	if o.Missing != "" {
		s.blindAt = t
	}
	if o.Batch == 0 || float64(o.Running+o.Queued) <= o.Batch*float64(o.Ready) || o.Starting > 0 {
		s.roomAt = t
	}

	d := s.need(t, o)
	s.peaks.add(t, d.Replicas, s.holdFor())
	if have := o.Ready + o.Starting; d.Replicas < have {
		d = s.shrink(t, o, d)
	}
	switch {
	case d.Replicas < s.goals.Min:
		d.Replicas, d.Reason = s.goals.Min, "that is the minimum; "+d.Reason
	case d.Replicas > s.goals.Max:
		d.Replicas, d.Reason = s.goals.Max, fmt.Sprintf("that is the maximum, and %d are needed: %s", d.Replicas, d.Reason)
	}
	return d
}

// need looks only at demand, so asking again while replicas start gives the same number.
func (s *Scaler) need(t float64, o Observation) Decision {
	now, coming := s.forecast.predict(s.startTime)
	d := Decision{Demand: now}
	if idle := seconds(t - s.activeAt); idle >= s.goals.IdleAfter || s.activeAt == 0 && o.Ready+o.Starting == 0 {
		d.Reason = fmt.Sprintf("no request has come for %v", idle.Round(time.Second))
		return d
	}
	// A backlog is worked off slowly, or each start would bring on further ones.
	backlog := o.QueuedWork / max(30, 4*s.startTime)
	d.Replicas = max(int(math.Ceil(coming/Utilization+backlog+Spare)), 1)
	d.Reason = fmt.Sprintf("work for %.2f replicas arrives", now)
	if coming > 1.1*now {
		d.Reason += fmt.Sprintf(", and for %.2f is expected within the %.1f s of a start", coming, s.startTime)
	}
	switch {
	case o.Ready == 0 && d.Replicas == 1:
		d.Reason = "a request has come, and no replica is ready"
	case d.Replicas <= o.Ready && t-s.roomAt >= min(s.goals.TTFT.Seconds()/4, 0.5): // this needs no learned rates
		d.Replicas, d.Reason = o.Ready+1, fmt.Sprintf("%d requests are open, and there is room for %.0f", o.Running+o.Queued, o.Batch*float64(o.Ready))
	}
	return d
}

// shrink keeps what was needed a while ago, since a replica takes time to get back, and its cache is lost for good.
func (s *Scaler) shrink(t float64, o Observation, d Decision) Decision {
	have := o.Ready + o.Starting
	switch peak, at := s.peaks.highest(); {
	case o.Missing != "":
		d.Replicas, d.Reason = have, "holding, since "+o.Missing
	case t-s.blindAt < s.holdFor():
		d.Replicas, d.Reason = have, fmt.Sprintf("holding, since all demand has been known for only %.0f s", t-s.blindAt)
	case peak > d.Replicas && d.Replicas > 0:
		d.Replicas, d.Reason = min(peak, have), fmt.Sprintf("%d were needed %.0f s ago; %s", peak, t-at, d.Reason)
	}
	return d
}

func (s *Scaler) holdFor() float64 {
	return min(max(HoldLeast, HoldStarts*s.startTime), s.goals.IdleAfter.Seconds())
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// A Loss is what stopping a replica would cost.
type Loss struct {
	// Requests are those that it must first finish.
	Requests int
	// Warmth is the prefill that its cache saves, in seconds for each second.
	Warmth float64
}

// Compare orders the cheaper loss first. A cache is worth a minute of its savings, and a request a second.
func (l Loss) Compare(other Loss) int {
	return cmp.Compare(float64(l.Requests)+60*l.Warmth, float64(other.Requests)+60*other.Warmth)
}

// peaks finds the highest need in a sliding window. It keeps those that no later one has reached.
type peaks []peak

type peak struct {
	at       float64
	replicas int
}

func (p *peaks) add(at float64, replicas int, window float64) {
	kept := *p
	for len(kept) > 0 && kept[len(kept)-1].replicas <= replicas {
		kept = kept[:len(kept)-1]
	}
	for len(kept) > 0 && kept[0].at < at-window {
		kept = kept[1:]
	}
	*p = append(kept, peak{at, replicas})
}

func (p peaks) highest() (replicas int, at float64) { return p[0].replicas, p[0].at }
