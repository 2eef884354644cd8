package fleet

import (
	"slices"

	"github.com/headway-gateway/headway/internal/engine"
	"github.com/headway-gateway/headway/router"
)

// A State sums up a replica's health and life cycle for people.
type State string

// The states.
const (
	Ready    State = "ready"
	Down     State = "down"
	Ejected  State = "ejected"
	Draining State = "draining"
)

// Status is a backend as the admin API shows it. Figures that are not known are left out.
type Status struct {
	Name    string      `json:"name"`
	URL     string      `json:"url"`
	Pool    string      `json:"pool"`
	Engine  engine.Kind `json:"engine,omitempty"`
	State   State       `json:"state"`
	Problem string      `json:"problem,omitempty"`
	Hints   []string    `json:"hints,omitempty"`

	Models        []string `json:"models"`
	ContextTokens int      `json:"contextTokens,omitempty"`
	CacheTokens   int      `json:"cacheTokens,omitempty"`
	Slots         int      `json:"slots,omitempty"`

	InFlight        int      `json:"inFlight"`
	KVUsage         *float64 `json:"kvUsage,omitempty"`
	PredictionError *float64 `json:"predictionError,omitempty"`
}

// Statuses returns every backend's status, in the order added.
func (f *Fleet) Statuses() []Status {
	f.mu.Lock()
	backends := slices.Clone(f.backends)
	f.mu.Unlock()
	statuses := make([]Status, len(backends))
	for i, b := range backends {
		statuses[i] = f.statusOf(b)
	}
	return statuses
}

func (f *Fleet) statusOf(b *Backend) Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	offer, live := f.offerOf(b), f.routerStatus(b)
	s := Status{
		Name: b.Target.Name(), URL: b.Target.URL(), Pool: b.pool, Engine: b.info.Kind, State: Ready,
		Hints: engine.Hints(b.info, b.metrics), Models: append([]string{}, modelIDs(b.info.Models)...),
		ContextTokens: offer.ContextTokens, CacheTokens: offer.CacheTokens, Slots: offer.Slots, InFlight: live.InFlight,
	}
	if b.info.Unlisted {
		s.Models = append(s.Models, offer.Models...)
	}
	if live.Report.HasKVUsage {
		s.KVUsage = &live.Report.KVUsage
	}
	if live.PredictionError > 0 {
		s.PredictionError = &live.PredictionError
	}
	switch {
	case b.draining:
		s.State = Draining
	case !live.Up:
		s.State, s.Problem = Down, "it could not be reached a moment ago"
	case live.Frozen:
		s.State, s.Problem = Ejected, "it is frozen: it has requests, and nothing on it advances"
	case live.Ejected:
		s.State, s.Problem = Ejected, "requests keep failing on it"
	}
	if b.problem != nil {
		s.Problem = b.problem.Error()
	}
	return s
}

func (f *Fleet) routerStatus(b *Backend) (status router.Status) {
	f.dispatcher.View(func(*router.Router, int) { status = b.replica.Status() })
	return status
}
