//go:build interop

package interop

import (
	"fmt"
	"testing"
)

func TestGatewaysAgainstOne(t *testing.T) {
	contestants := chosen(t, "CONTESTANTS", gatewaysInTurn("one", 1, false), gatewaysInTurn("three-on-redis", 3, true), gatewaysInTurn("three-apart", 3, false))
	fleetFlags, loadFlags := replaySettings()

	table := newTable("gateways\trequests\trefused\tmean TTFT\tratio\tp50\tp90\tp99\tcache hits")
	var means []float64
	for _, c := range contestants {
		runStep(t, c.name, func(t *testing.T) {
			r := replay(t, c.start(t, startSimulatedEngines(t, simulatedReplicas, fleetFlags...)), loadFlags)
			means = append(means, r.Mean)
			table.row("%s\t%d\t%d\t%.3f\t%.2f\t%.3f\t%.2f\t%.2f\t%.0f%%", c, r.Requests, r.Refused, r.Mean, r.Mean/means[0], r.P50, r.P90, r.P99, 100*r.CacheHits)
			if r.Refused > 0 {
				t.Errorf("%d requests failed, the first with: %s", r.Refused, r.firstRefusal)
			}
		})
	}
	fmt.Printf("\nReal gateways and Redis, %d simulated engines %v, replay %v.\n", simulatedReplicas, fleetFlags, loadFlags)
	fmt.Println("Times are in seconds. The ratio is this row's mean TTFT over the first row's.")
	table.print()
}

// gatewaysInTurn puts a round-robin relay in front, even of one, so that all pay for the same hops.
func gatewaysInTurn(name string, count int, onRedis bool) contestant {
	return contestant{name, func(t *testing.T, engines []*server) *server {
		var flags []string
		if onRedis {
			flags = []string{"--config", writeConfig(t, redisSection(startRedis(t, freeAddrs(t, 1)[0]).addr, redisPassword))}
		}
		var members group
		var servers []*server
		for range count {
			g := startGateway(t, engines, flags...)
			members.gateways, servers = append(members.gateways, g), append(servers, g.server)
		}
		if onRedis {
			members.awaitEachOther(t)
		}
		relay, _ := serveHTTP(t, "relay", newRelay(servers...))
		return relay
	}}
}
