//go:build interop

package interop

import (
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func (g *gateway) add(t *testing.T, engine *server) {
	t.Helper()
	token, err := os.ReadFile(filepath.Join(g.stateDir, "admin-token"))
	must(t, err)
	operator := sender{key: strings.TrimSpace(string(token))}
	_, err = operator.exchangeJSON(http.MethodPost, g.adminURL+"/api/v1/replicas", object{"url": engine.url()}, &replica{})
	must(t, err)
}

func (g *gateway) awaitState(t *testing.T, engine *server, state string) {
	t.Helper()
	g.awaitReplica(t, engine, state, func(r replica) bool { return r.State == state })
}

// ask gets a whole, short answer to the messages.
func (s *server) ask(t *testing.T, messages ...message) answer {
	t.Helper()
	request := chatRequest{messages: messages, tokens: 4, stream: true}
	a := s.chat(t.Context(), request)
	if !a.completes(request) {
		t.Fatalf("got %+v", a)
	}
	return a
}

// longWords returns about 2 KiB, which is enough to be kept, in few tokens.
func longWords(seed uint64) string {
	random, words := rand.New(rand.NewPCG(seed, 0)), strings.Fields("international development environmental organization understanding responsibility")
	var text strings.Builder
	for range 150 {
		text.WriteString(words[random.IntN(len(words))] + " ")
	}
	return text.String()
}

func (a answer) wasMostlyCached() bool {
	return a.usage.Details.CachedTokens > a.usage.PromptTokens*7/10
}

func TestMovesWarmAndHandOverOnLlama(t *testing.T) {
	engines := startLlamaServers(t, 2, "--ctx-size", "4096")
	old, added := engines[0], engines[1]
	g := startFollowing(t, "warm: 8MiB", old)

	system, opening := message{"system", longWords(1)}, message{"user", longWords(2) + "What was shipped?"}
	cold := g.ask(t, system, message{"user", "What left Oslo?"})
	g.ask(t, system, message{"user", "What left Dublin?"})
	first := g.ask(t, opening)

	runStep(t, "a new replica has the shared prompt before its first request", func(t *testing.T) {
		g.add(t, added)
		g.awaitState(t, added, "ready")
		warm := added.ask(t, system, message{"user", "What left Naples?"})
		if sent := g.reading(t, "warm_replays_total", "warm-up"); !warm.wasMostlyCached() || sent != 1 {
			t.Errorf("after %d prompts the usage is %+v", sent, warm.usage)
		}
		t.Logf("TTFT %v, and %v cold", warm.ttft, cold.ttft)
	})
	runStep(t, "a conversation outlives the replica that had it", func(t *testing.T) {
		g.setDraining(t, old, true)
		g.awaitState(t, old, "drained")
		old.kill()
		next := g.ask(t, opening, message{"assistant", first.text}, message{"user", "From where?"})
		if sent := g.reading(t, "warm_replays_total", "hand-over"); !next.wasMostlyCached() || next.replica != added.addr || sent != 1 {
			t.Errorf("after %d prompts %s answered with the usage %+v", sent, next.replica, next.usage)
		}
		t.Logf("TTFT %v, and %v cold", next.ttft, first.ttft)
	})
}
