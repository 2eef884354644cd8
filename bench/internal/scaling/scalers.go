package scaling

import (
	"math"
	"slices"
	"time"

	"github.com/headway-gateway/headway/autoscale"
	"github.com/headway-gateway/headway/bench/internal/sim"
	"github.com/headway-gateway/headway/internal/dispatch"
)

// headway is the gateway's real scaler, with its defaults. It learns the start time from its first start.
func headway(p *pool) scaler {
	s := autoscale.New(p.Now(), autoscale.Goals{Min: leastReplicas, Max: mostReplicas, TTFT: ttftTarget * time.Second, IdleAfter: 5 * time.Minute})
	var last dispatch.Offered
	return func(p *pool) int {
		if len(p.world.Engines) > 1 {
			s.Started(time.Duration(p.startTime * float64(time.Second)))
		}
		now := p.Offered()
		o := now.Since(last)
		last, o.Ready, o.Starting = now, len(p.ready), len(p.starting)
		return s.Step(p.Now(), o).Replicas
	}
}

// A signal is read once a second, for the whole pool.
type signal func(p *pool) float64

// concurrency counts queued requests too.
func concurrency(*pool) signal {
	return func(p *pool) float64 {
		o := p.Offered()
		return float64(o.Running + o.Queued)
	}
}

func requestRate(*pool) signal {
	last := 0
	return func(p *pool) float64 {
		defer func() { last = p.arrived }()
		return float64(p.arrived - last)
	}
}

// A series is the latest readings of something.
type series []float64

func (s *series) add(x float64, keep int) { *s = append(*s, x)[max(len(*s)+1-keep, 0):] }

func (s series) mean(last int) (sum float64) {
	for _, x := range s[max(len(s)-last, 0):] {
		sum += x
	}
	return sum / float64(max(min(last, len(s)), 1))
}

// paced reads the signal each second, and decides at each period.
func paced(p *pool, newSignal func(*pool) signal, period int, decide func(readings series) int) scaler {
	const ticksPerSecond, kept = int(1 / tick), 60
	var readings series
	read, ticks, wanted := newSignal(p), 0, leastReplicas
	return func(p *pool) int {
		if ticks++; ticks%ticksPerSecond == 0 {
			readings.add(read(p), kept)
		}
		if ticks%(ticksPerSecond*period) == 0 {
			wanted = decide(readings)
		}
		return wanted
	}
}

// hpa is Kubernetes' Horizontal Pod Autoscaler, on a metric that reaches it without delay.
func hpa(newSignal func(*pool) signal, target float64, windowSeconds int) func(*pool) scaler {
	const period, tolerance = 15, 0.1
	return func(p *pool) scaler {
		var advice series
		return paced(p, newSignal, period, func(readings series) int {
			have, wanted := float64(p.size()), math.Ceil(readings.mean(period)/target)
			if math.Abs(readings.mean(period)/target/have-1) <= tolerance {
				wanted = have
			}
			if advice.add(wanted, windowSeconds/period+1); wanted < have {
				return int(min(slices.Max(advice), have))
			}
			return int(min(wanted, max(2*have, have+4)))
		})
	}
}

// kpa is Knative's Pod Autoscaler.
func kpa(newSignal func(*pool) signal, target, panicAt float64, delaySeconds int) func(*pool) scaler {
	const period, stableWindow, panicWindow = 2, 60, 6
	return func(p *pool) scaler {
		var advice series
		panicUntil, panicPeak := 0.0, 0.0
		return paced(p, newSignal, period, func(readings series) int {
			ready, urgent := float64(len(p.ready)), math.Ceil(readings.mean(panicWindow)/target)
			wanted := max(math.Ceil(readings.mean(stableWindow)/target), math.Floor(ready/2))
			if urgent/ready >= panicAt {
				panicUntil = p.world.Now + stableWindow
			}
			if panicPeak = max(panicPeak, wanted, urgent); p.world.Now < panicUntil {
				wanted = panicPeak
			} else {
				panicPeak = 0
			}
			advice.add(wanted, delaySeconds/period+1)
			return int(slices.Max(advice))
		})
	}
}

// llmd is llm-d's rule on the 90th percentiles, as shares of their targets. It grows above high.
func llmd(high float64) func(*pool) scaler {
	const period = 15
	low := high * 0.40 / 0.55
	return func(p *pool) scaler {
		var signals, advice series
		grewAt, shrankAt, seen := math.Inf(-1), math.Inf(-1), 0
		return paced(p, requestRate, period, func(series) int {
			ended := p.ended[seen:]
			seen = len(p.ended)
			signals.add(min(max(p90(ended, func(f *sim.Flight) float64 { return f.TTFT })/ttftTarget, p90(ended, tokenGap)/tokenGapTarget), 2), 3)
			s, n, wanted := signals.mean(3), float64(p.size()), float64(p.size())
			if s > high {
				wanted += max(math.Ceil(n*(s*float64(len(p.ready))/n/high-1)), 0)
			} else if s < low {
				wanted -= math.Floor(n * (1 - s/low))
			}
			advice.add(wanted, 180/period)
			switch up := slices.Min(advice[max(len(advice)-30/period, 0):]); {
			case up > n && p.world.Now-grewAt >= 60:
				grewAt = p.world.Now
				return int(min(up, max(2*n, n+4)))
			case slices.Max(advice) < n && p.world.Now-shrankAt >= 120:
				shrankAt = p.world.Now
				return int(n - 1)
			}
			return int(n)
		})
	}
}

func p90(flights []*sim.Flight, of func(*sim.Flight) float64) float64 {
	values := []float64{0}
	for _, f := range flights {
		values = append(values, of(f))
	}
	slices.Sort(values)
	return values[len(values)*9/10]
}
