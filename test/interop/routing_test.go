//go:build interop

package interop

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

const (
	routingSeed          = 1
	conversationCount    = 8
	turnsPerConversation = 4
	routingClients       = 2
	openingSentences     = 22
	turnAnswerTokens     = 8

	// A follow-up adds over 64 tokens. This llama.cpp build takes several times
	// longer per token for smaller batches, so a short follow-up can be slower on a
	// cache hit than on a miss, and the TTFT ratio then favours round robin.
	followUpSentences = 5

	// Leaving a busy replica can be right, so affinity need not be perfect.
	minAffinity = 0.75
)

func TestRoutingKeepsConversationsOnTheirCache(t *testing.T) {
	var learned, roundRobin routingScore
	if !t.Run("default", func(t *testing.T) { learned = scorePolicy(t) }) ||
		!t.Run("round-robin", func(t *testing.T) { roundRobin = scorePolicy(t, "--policy", "round-robin") }) {
		return
	}
	if len(learned.ttfts) == 0 || len(roundRobin.ttfts) == 0 {
		t.Fatal("both policies must run to be compared")
	}
	t.Log("\n" + compareScores(learned, roundRobin))

	if learned.affinity() < minAffinity || learned.affinity() <= roundRobin.affinity() {
		t.Errorf("affinity is %.2f, want at least %.2f and more than round robin's %.2f", learned.affinity(), minAffinity, roundRobin.affinity())
	}
	if learned.cachedShare() <= roundRobin.cachedShare() {
		t.Errorf("cached share is %.2f, want more than round robin's %.2f", learned.cachedShare(), roundRobin.cachedShare())
	}
	// Sending everything to one replica would pass the checks above.
	if len(learned.turnsByReplica) != 2 {
		t.Errorf("turns went to %v, want both replicas used", learned.turnsByReplica)
	}
}

type conversation struct {
	messages []message
	answers  []answer
	lastTurn chan struct{} // closed when the latest turn handed out has ended
}

// scorePolicy plays the same seeded conversations, whatever the flags, on fresh engines.
func scorePolicy(t *testing.T, gatewayFlags ...string) routingScore {
	g := startGateway(t, startLlamaServers(t, 2), gatewayFlags...)
	random := rand.New(rand.NewPCG(routingSeed, 0))
	conversations := make([]conversation, conversationCount)
	clients := make(chan struct{}, routingClients)
	var turns sync.WaitGroup

	for round := range turnsPerConversation {
		// In a fixed order, round robin would always hit or always miss.
		for _, i := range random.Perm(conversationCount) {
			c := &conversations[i]
			if round == 0 {
				c.messages = []message{{"system", shippingLog(random, openingSentences)}}
			} else {
				<-c.lastTurn
			}
			question := shippingLog(random, followUpSentences) + "What was shipped?"
			ended := make(chan struct{})
			c.lastTurn = ended
			clients <- struct{}{}
			turns.Go(func() {
				c.takeTurn(t, g, question)
				close(ended)
				<-clients
			})
		}
	}
	turns.Wait()
	return scoreConversations(conversations)
}

func (c *conversation) takeTurn(t *testing.T, g *gateway, question string) {
	c.messages = append(c.messages, message{"user", question})
	request := chatRequest{messages: c.messages, tokens: turnAnswerTokens, stream: true}
	got := g.chat(t.Context(), request)
	if !got.completes(request) {
		t.Errorf("a turn failed: %+v", got)
	}
	c.messages = append(c.messages, message{"assistant", got.text})
	c.answers = append(c.answers, got)
}

type routingScore struct {
	followUps, returned        int
	promptTokens, cachedTokens int
	turnsByReplica             map[string]int
	ttfts                      []time.Duration // sorted
}

func scoreConversations(conversations []conversation) routingScore {
	s := routingScore{turnsByReplica: map[string]int{}}
	for _, c := range conversations {
		for turn, a := range c.answers {
			s.promptTokens += a.usage.PromptTokens
			s.cachedTokens += a.usage.Details.CachedTokens
			s.turnsByReplica[a.replica]++
			s.ttfts = append(s.ttfts, a.ttft)
			if turn == 0 {
				continue
			}
			s.followUps++
			if a.replica == c.answers[turn-1].replica {
				s.returned++
			}
		}
	}
	slices.Sort(s.ttfts)
	return s
}

func (s routingScore) affinity() float64 { return float64(s.returned) / float64(s.followUps) }

func (s routingScore) cachedShare() float64 { return float64(s.cachedTokens) / float64(s.promptTokens) }

func (s routingScore) busiestShare() float64 {
	busiest := 0
	for _, turns := range s.turnsByReplica {
		busiest = max(busiest, turns)
	}
	return float64(busiest) / float64(len(s.ttfts))
}

func (s routingScore) meanTTFT() float64 {
	var sum time.Duration
	for _, ttft := range s.ttfts {
		sum += ttft
	}
	return sum.Seconds() / float64(len(s.ttfts))
}

func (s routingScore) ttftQuantile(q float64) float64 {
	return s.ttfts[int(math.Ceil(q*float64(len(s.ttfts))))-1].Seconds()
}

func compareScores(learned, roundRobin routingScore) string {
	rows := []struct {
		name  string
		value func(routingScore) float64
	}{
		{"follow-ups on their previous replica", routingScore.affinity},
		{"cached tokens / prompt tokens", routingScore.cachedShare},
		{"busiest replica's share of turns", routingScore.busiestShare},
		{"TTFT mean, s", routingScore.meanTTFT},
		{"TTFT p50, s", func(s routingScore) float64 { return s.ttftQuantile(0.5) }},
		{"TTFT p90, s", func(s routingScore) float64 { return s.ttftQuantile(0.9) }},
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "%d turns, %d prompt tokens\tdefault\tround-robin\tratio\n", len(learned.ttfts), learned.promptTokens)
	for _, row := range rows {
		ours, theirs := row.value(learned), row.value(roundRobin)
		_, _ = fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.2f\n", row.name, ours, theirs, ours/theirs)
	}
	_ = table.Flush() // A strings.Builder cannot fail.
	return text.String()
}
