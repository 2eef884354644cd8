package slots

import "github.com/prometheus/client_golang/prometheus"

type metrics struct {
	saves, restores, prefetches *prometheus.CounterVec
	written, drops, failures    *prometheus.CounterVec
	unused, sparedSeconds       *prometheus.CounterVec
	restoreSeconds              *prometheus.HistogramVec
}

// newMetrics shows none until it has a value, so that a gateway without the store has none.
func newMetrics(registry prometheus.Registerer) *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "headway_slot_" + name + "_total", Help: help}, labels)
		registry.MustRegister(vec)
		return vec
	}
	m := &metrics{
		saves:         counter("saves", "Saves of llama.cpp's slots: done, failed, overtaken by another request, or unwanted by every tier.", "result"),
		restores:      counter("restores", "Restores of saved slots: done, failed, or given up as slow.", "tier", "result"),
		prefetches:    counter("prefetches", "Files that were fetched for a queued request, by where they lay.", "tier"),
		written:       counter("written_bytes", "Bytes written to a tier of saved slots.", "tier"),
		drops:         counter("drops", "Files that a tier has lost: replaced, evicted, expired, purged, damaged, missing or unused.", "tier", "reason"),
		failures:      counter("tier_failures", "Reads, writes and listings of a tier that failed.", "tier"),
		unused:        counter("unused_restores", "Restores after which the reply showed no reuse."),
		sparedSeconds: counter("spared_seconds", "Estimated prefill that restores have spared, less their own time."),
		restoreSeconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "headway_slot_restore_seconds", Help: "Time from a tier into a slot.", Buckets: prometheus.ExponentialBuckets(0.005, 2, 13),
		}, []string{"tier"}),
	}
	registry.MustRegister(m.restoreSeconds)
	return m
}
