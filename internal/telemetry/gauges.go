package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/headway-gateway/headway/internal/fleet"
)

// Gauge adds a figure that is read at each scrape.
func (r *Recorder) Gauge(name, help string, read func() int) {
	options := prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}
	r.Registry.MustRegister(prometheus.NewGaugeFunc(options, func() float64 { return float64(read()) }))
}

// Replicas adds the replicas' state, which is read at each scrape.
func (r *Recorder) Replicas(read func() []fleet.Status) {
	r.Registry.MustRegister(replicaCollector(read))
}

var (
	stateDesc    = replicaDesc("state", "1 for the state that the replica is in, 0 for the others.", "state")
	inFlightDesc = replicaDesc("in_flight_requests", "Requests that this gateway has on the replica.")
	kvUsageDesc  = replicaDesc("kv_usage_ratio", "Share of KV memory in use. Absent if the engine does not report it.")
)

func replicaDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(namespace+"_replica_"+name, help, append([]string{"pool", "replica"}, labels...), nil)
}

type replicaCollector func() []fleet.Status

func (replicaCollector) Describe(out chan<- *prometheus.Desc) {
	out <- stateDesc
	out <- inFlightDesc
	out <- kvUsageDesc
}

func (read replicaCollector) Collect(out chan<- prometheus.Metric) {
	// A backend that was added again while it drains is there twice, and must be one series.
	merged := map[string]fleet.Status{}
	for _, s := range read() {
		s.InFlight += merged[s.Name].InFlight
		merged[s.Name] = s
	}
	for _, s := range merged {
		gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{s.Pool, s.Name}, labels...)...)
		}
		for _, state := range []fleet.State{fleet.Ready, fleet.Down, fleet.Ejected, fleet.Draining} {
			if state == s.State {
				gauge(stateDesc, 1, string(state))
			} else {
				gauge(stateDesc, 0, string(state))
			}
		}
		gauge(inFlightDesc, float64(s.InFlight))
		if s.KVUsage != nil {
			gauge(kvUsageDesc, *s.KVUsage)
		}
	}
}
