//go:build interop

package interop

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

const idleStreams = 10_000

type study struct {
	name string
	run  func(*testing.T, testbed)
}

func (s study) String() string { return s.name }

func TestMemoryAndScaling(t *testing.T) {
	bed := newTestbed(t)
	for _, s := range chosen(t, "STUDIES", study{"streams", studyIdleStreams}, study{"scaling", studyScaling}, study{"churn", studyChurn}) {
		t.Run(s.name, func(t *testing.T) { s.run(t, bed) })
	}
}

func studyIdleStreams(t *testing.T, bed testbed) {
	// A stream takes two descriptors, and the gateway keeps a tenth of its limit for other uses.
	count := min(idleStreams, bed.descriptors*9/10/2)

	var g *gateway
	ours := func(name, settings string) contestant {
		return contestant{name, func(t *testing.T, engines []*server) *server {
			g = startGateway(t, engines, "--config", writeConfig(t, settings))
			return g.server
		}}
	}
	// 8k is nginx's default, and 64k is what the cost part gives it.
	contestants := chosen(t, "CONTESTANTS",
		ours("headway", ""), ours("headway-no-resume", "limits: {resumeMemory: 0}"), nginx("nginx", "64k"), nginx("nginx-8k-buffer", "8k"))
	table := newTable("request\tproxy\tKB a stream\tof that, prefix index\tand kept to resume\tMB before\tMB after\ts to open\ts of CPU")
	for _, size := range []int{1, 64} {
		for _, c := range contestants {
			runStep(t, fmt.Sprintf("%s-%dKB", c, size), func(t *testing.T) {
				mocks := startMocks(t, 2)
				proxy := bed.place(t, c.start(t, mocks.engines))
				before := proxy.residentBytes(t)
				var idle *streams
				opening := proxy.measure(t, func() int {
					idle = openStreams(t, proxy, mocks, newChatter(size*kilobyte, turnsPerConversation, true), count, 0)
					return count
				})
				defer idle.end(t)
				after, index, kept := proxy.residentBytes(t), 0.0, 0.0
				if g != nil && g.server == proxy {
					index, kept = g.gauge(t, "prefix_index_bytes"), g.gauge(t, "resume_bytes")
				}
				table.row("%dKB\t%s\t%.1f\t%.1f\t%.1f\t%.0f\t%.0f\t%.1f\t%.1f", size, c,
					(after-before)/float64(count)/kilobyte, index/float64(count)/kilobyte, kept/float64(count)/kilobyte,
					before/megabyte, after/megabyte,
					opening.wall.Seconds(), opening.cpu.Seconds())
			})
		}
	}
	fmt.Printf("\nResident growth of a fresh proxy over %d idle streams, without kernel buffers. The descriptor limit is %d.\n", count, bed.descriptors)
	table.print()
}

func studyScaling(t *testing.T, bed testbed) {
	under := func(replicas int, l load) *entry {
		mocks := startMocks(t, replicas)
		proxy := bed.place(t, startGateway(t, mocks.engines).server)
		return &entry{name: fmt.Sprintf("headway-%d-replicas", replicas), proxy: proxy, mocks: mocks, load: l}
	}
	requests := func(size int) load {
		return requestLoad(fmt.Sprintf("%dKB", size), size*kilobyte, requestConnections, turnsPerConversation)
	}
	compareCosts(t,
		[]*entry{under(2, requests(64)), under(2, requests(640))},
		// The chunks a second stay the same, since one core could not relay ten times as many.
		[]*entry{under(2, streamLoad("500-streams", 500, 50)), under(2, streamLoad("5000-streams", 5000, 5))},
		[]*entry{under(10, requests(1)), under(100, requests(1))},
		[]*entry{under(10, requests(64)), under(100, requests(64))},
	)
}

func studyChurn(t *testing.T, bed testbed) {
	const rows, turnsPerRow = 12, 5
	mocks := startMocks(t, 2)
	g := startGateway(t, mocks.engines)
	bed.place(t, g.server)
	distinct := requestLoad("distinct", 64*kilobyte, requestConnections, 1)

	table := newTable("requests measured\tresident MB\tprefix index MB\tµs a request")
	requests := 0
	for range rows {
		s := distinct.run(t, g.server, mocks, turnsPerRow*turnLength(t))
		requests += s.units
		table.row("%d\t%.0f\t%.0f\t%.1f", requests, g.residentBytes(t)/megabyte, g.gauge(t, "prefix_index_bytes")/megabyte, s.microseconds())
	}
	fmt.Println("\nThe gateway under distinct 64 KB prompts, with its default limits.")
	table.print()
}

func (g *gateway) gauge(t *testing.T, name string) (bytes float64) {
	response, err := send(t.Context(), http.MethodGet, g.adminURL+"/metrics", nil)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(io.LimitReader(response.Body, megabyte))
	must(t, err)
	_, value, _ := strings.Cut(string(text), "\nheadway_"+name+" ")
	if _, err := fmt.Sscan(value, &bytes); err != nil {
		t.Fatalf("reading %s: %v", name, err)
	}
	return bytes
}
