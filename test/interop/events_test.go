//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"testing"
)

// expectBelief allows for the router's guess at the bytes in a token.
func (g *gateway) expectBelief(t *testing.T, p wordyPrompt, share float64, from string) {
	t.Helper()
	got, _ := g.askAbout(t, p.text, nil)
	if off := float64(got.CachedTokens)/wordyTokens - share; off < -0.1 || off > 0.1 || got.From != from {
		t.Errorf("the router believed %+v, want %v of %d tokens from %q", got, share, wordyTokens, from)
	}
}

func (g *gateway) join(t *testing.T, p wordyPrompt) {
	t.Helper()
	before := g.reading(t, "kv_joins_total", "joined")
	g.expectBelief(t, p, 0, "")
	g.awaitReading(t, "kv_joins_total", "joined", before+1)
}

func TestEventsInBothLayouts(t *testing.T) {
	const half = wordyTokens / wordyBlock / 2
	for _, tc := range []struct{ layout, engine, ram string }{{"old", "sglang", "CPU_PINNED"}, {"old", "vllm", "CPU"}, {"new", "vllm", "CPU"}} {
		t.Run(tc.engine+" "+tc.layout, func(t *testing.T) {
			events, replay := adjacentPorts(t)
			p := startPublisher(t, tc.layout, events[0], replay[0], 4)
			a, b := newWordyPrompt(1), newWordyPrompt(2)
			p.publish(t, a.stored(0), a.offloaded(tc.ram))
			g := startFollowing(t, fmt.Sprintf("events: %q, replay: %q", events[0], replay[0]), startWordyEngine(t, tc.engine, 1))
			p.do(t, object{"awaitSubscriber": true})

			runStep(t, "what came before is replayed", func(t *testing.T) {
				g.awaitHeld(t, "ram", wordyTokens)
				g.join(t, a)
			})
			runStep(t, "the index follows evictions", func(t *testing.T) {
				p.publish(t, a.removed("GPU", 0), a.removed(tc.ram, half))
				g.awaitHeld(t, "gpu", 0)
				g.expectBelief(t, a, 0.5, "ram")
			})
			runStep(t, "replay fills a gap", func(t *testing.T) {
				g.join(t, b)
				p.lose(t, b.stored(0))
				p.publish(t, b.removed("GPU", half))
				g.awaitHeld(t, "gpu", wordyTokens/2)
				g.expectBelief(t, b, 0.5, "")
				g.awaitReading(t, "kv_event_resets_total", "", 0)
			})
			runStep(t, "a longer gap is a loss", func(t *testing.T) {
				p.do(t, object{"events": []object{}, "lose": true, "times": 10})
				p.publish(t, a.removed("GPU", 0))
				g.awaitReading(t, "kv_event_resets_total", "gap", 1)
				g.awaitHeld(t, "gpu", 0)
				g.expectBelief(t, b, 0, "")
			})
			runStep(t, "a cleared cache is empty", func(t *testing.T) {
				p.publish(t, b.stored(0))
				g.awaitHeld(t, "gpu", wordyTokens)
				p.publish(t, object{"type": "AllBlocksCleared"})
				g.awaitHeld(t, "gpu", 0)
				g.expectBelief(t, b, 0, "")
			})
			runStep(t, "a restart shows before any event", func(t *testing.T) {
				p.publish(t, b.stored(0))
				g.awaitHeld(t, "gpu", wordyTokens)
				p.kill()
				startPublisher(t, tc.layout, events[0], replay[0], 4)
				g.awaitReading(t, "kv_event_resets_total", "restart", 1)
				g.awaitHeld(t, "gpu", 0)
				g.expectBelief(t, b, 0, "")
			})
		})
	}
}

func TestEventsWithoutReplay(t *testing.T) {
	dir := t.TempDir()
	events, unused := "ipc://"+filepath.Join(dir, "e"), "ipc://"+filepath.Join(dir, "r")
	p, a, b := startPublisher(t, "new", events, unused, 1), newWordyPrompt(1), newWordyPrompt(2)
	p.lose(t, a.stored(0))
	g := startFollowing(t, fmt.Sprintf("events: %q", events), startWordyEngine(t, "vllm", 1))
	p.do(t, object{"awaitSubscriber": true})

	// The prompt's start was cached before the gateway listened.
	g.join(t, a)
	p.publish(t, a.stored(96))
	g.awaitHeld(t, "gpu", wordyTokens)
	p.publish(t, a.removed("GPU", 96))
	g.awaitHeld(t, "gpu", 96*wordyBlock)
	g.expectBelief(t, a, 0.75, "")

	p.kill()
	p = startPublisher(t, "new", events, unused, 1)
	p.do(t, object{"awaitSubscriber": true})
	p.publish(t, b.stored(0))
	g.awaitReading(t, "kv_event_resets_total", "restart", 1)
	g.awaitHeld(t, "gpu", wordyTokens)
	g.expectBelief(t, a, 0, "")
}

func TestEventsOfTwoRanks(t *testing.T) {
	// This is more than a ROUTER socket holds for a slow reader.
	const history = 6000
	events, replay := adjacentPorts(t)
	first, second := startPublisher(t, "new", events[0], replay[0], history), startPublisher(t, "new", events[1], replay[1], history)
	a, b := newWordyPrompt(1), newWordyPrompt(2)
	first.do(t, object{"events": []object{a.stored(0)}, "times": history})
	second.publish(t, b.stored(0))
	g := startFollowing(t, fmt.Sprintf("events: %q, replay: %q", events[0], replay[0]), startWordyEngine(t, "vllm", 2))
	g.awaitReading(t, "kv_event_batches_total", "replayed", history+1)
	g.awaitHeld(t, "gpu", 2*wordyTokens)
	g.join(t, a)
	g.join(t, b)

	first.kill()
	startPublisher(t, "new", events[0], replay[0], history)
	g.awaitHeld(t, "gpu", wordyTokens)
	g.expectBelief(t, a, 0, "")
	g.expectBelief(t, b, 1, "")
	g.awaitReading(t, "kv_event_resets_total", "", 1)
}
