//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
)

const requestConnections = 32

func TestCostPerRequestAndChunk(t *testing.T) {
	contestants := chosen(t, "CONTESTANTS",
		nginx("nginx", "64k"), headway("headway"), haproxy, smg("smg", "--backend", "vllm"), vllmRouter("vllm-router"))
	loads := chosen(t, "LOADS",
		requestLoad("1KB", kilobyte, requestConnections, turnsPerConversation),
		requestLoad("64KB", 64*kilobyte, requestConnections, turnsPerConversation),
		requestLoad("1MB", megabyte, 8, turnsPerConversation),
		streamLoad("stream", 500, 50))

	bed, mocks := newTestbed(t), startMocks(t, 2)
	groups := make([][]*entry, len(loads))
	for _, c := range contestants {
		proxy := bed.place(t, c.start(t, mocks.engines))
		for i, l := range loads {
			groups[i] = append(groups[i], &entry{name: c.name, proxy: proxy, mocks: mocks, load: l})
		}
	}
	compareCosts(t, groups...)
}

// An entry is a proxy under a load, with a sample from each round.
type entry struct {
	name    string
	proxy   *server
	mocks   *mockFleet
	load    load
	samples []sample
}

// compareCosts runs a group's entries by turns, shuffled in each round, and compares each with the first.
func compareCosts(t *testing.T, groups ...[]*entry) {
	rounds := countSetting(t, "ROUNDS", 7)
	for range rounds {
		for _, group := range groups {
			for _, i := range rand.Perm(len(group)) {
				group[i].takeTurn(t)
			}
		}
	}
	fmt.Printf("\nCPU on one core, over mock engines: medians of %d rounds. Ratios are within a round, to a group's first row.\n", rounds)
	table := newTable("load\tproxy\tµs\tper\tratio\tits range\tper second\tcore in use")
	for _, group := range groups {
		for _, e := range group {
			e.addRow(table, group[0])
		}
	}
	table.print()
}

func (e *entry) takeTurn(t *testing.T) {
	if folder := setting("PERF", ""); folder != "" && e.proxy.cmd.Path == gatewayBinary {
		stop := e.proxy.profile(t, filepath.Join(folder, fmt.Sprintf("%s-%s-%d.data", e.name, e.load, len(e.samples)+1)))
		defer stop()
	}
	e.samples = append(e.samples, e.load.run(t, e.proxy, e.mocks, turnLength(t)))
}

func (e *entry) addRow(table *table, reference *entry) {
	var costs, ratios, rates, busy []float64
	for round, s := range e.samples {
		costs = append(costs, s.microseconds())
		ratios = append(ratios, s.microseconds()/reference.samples[round].microseconds())
		rates = append(rates, float64(s.units)/s.wall.Seconds())
		busy = append(busy, 100*s.cpu.Seconds()/s.wall.Seconds())
	}
	table.row("%s\t%s\t%.1f\t%s\t%.2f\t%.2f to %.2f\t%.0f\t%.0f%%", e.load, e.name, median(costs), e.load.unit,
		median(ratios), slices.Min(ratios), slices.Max(ratios), median(rates), median(busy))
}

func (s sample) microseconds() float64 { return s.cpu.Seconds() * 1e6 / float64(s.units) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
