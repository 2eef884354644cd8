package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/headway-gateway/headway/internal/kvevents"
	"github.com/headway-gateway/headway/internal/lmcache"
)

type eventCollector struct {
	events  *kvevents.Follower
	lmcache *lmcache.Driver

	connected, tokens, batches, resets, joins, joinBytes, calls *prometheus.Desc
}

// WatchEvents adds the metrics of KV events and of LMCache. They are absent while neither is in use.
func (r *Recorder) WatchEvents(events *kvevents.Follower, driver *lmcache.Driver) {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(r.declare(name, labels...), help, labels, nil)
	}
	r.Registry.MustRegister(eventCollector{
		events: events, lmcache: driver,
		connected: desc("kv_events_connected", "1 while the KV events of all of the replica's ranks are followed.", "replica"),
		tokens:    desc("kv_events_held_tokens", "What the replica's events say that it holds.", "replica", "tier"),
		batches:   desc("kv_event_batches_total", "Batches of KV events: live, replayed or malformed.", "how"),
		resets:    desc("kv_event_resets_total", "Times that a replica's cache was forgotten, for a gap or a restart.", "cause"),
		joins:     desc("kv_joins_total", "Prompts to be tokenized: joined, known, skipped, dropped or failed.", "outcome"),
		joinBytes: desc("kv_join_bytes", "Memory of the joined prompts."),
		calls:     desc("lmcache_calls_total", "Prefetches and moves: done, empty, failed or dropped.", "call", "outcome"),
	})
}

func (c eventCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.connected, c.tokens, c.batches, c.resets, c.joins, c.joinBytes, c.calls} {
		out <- desc
	}
}

func (c eventCollector) Collect(out chan<- prometheus.Metric) {
	status := c.events.Status()
	if status == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	gauge(c.joinBytes, float64(status.PromptBytes))
	for _, r := range status.Replicas {
		gauge(c.connected, oneIf(r.Connected), r.Name)
		for tier, tokens := range r.Tokens {
			gauge(c.tokens, float64(tokens), r.Name, tier)
		}
	}
	for desc, outcomes := range map[*prometheus.Desc][]kvevents.Outcome{
		c.batches: {kvevents.Live, kvevents.Replayed, kvevents.Malformed},
		c.resets:  {kvevents.Gap, kvevents.Restart},
		c.joins:   {kvevents.Joined, kvevents.Known, kvevents.Skipped, kvevents.Dropped, kvevents.Failed},
	} {
		for _, outcome := range outcomes {
			counter(desc, c.events.Count(outcome), outcome.String())
		}
	}
	for call, tally := range map[string]*lmcache.Tally{"prefetch": &c.lmcache.Prefetches, "move": &c.lmcache.Moves} {
		counter(c.calls, tally.Done.Load(), call, "done")
		counter(c.calls, tally.Empty.Load(), call, "empty")
		counter(c.calls, tally.Failed.Load(), call, "failed")
		counter(c.calls, tally.Dropped.Load(), call, "dropped")
	}
}
