//go:build interop

package interop

import (
	"math/rand/v2"
	"testing"
)

func TestVLLM(t *testing.T) {
	python := pythonSDK(t)
	engine := startVLLM(t)
	g := startGateway(t, []*server{engine})

	g.expectDetected(t, engine, "vllm", model)
	expectChatStreams(t, python, g, model)
	expectResponsesStream(t, python, g)

	t.Run("a second turn reports cached tokens", func(t *testing.T) {
		// vLLM caches whole blocks, of 128 tokens on the CPU.
		messages := []message{{"user", shippingLog(rand.New(rand.NewPCG(1, 0)), 22) + "What was shipped?"}}
		turn := func() outcome {
			return python.call(t, g, "chat-stream", withUsage(object{"model": model, "messages": messages, "max_tokens": 4}))
		}
		first := turn()
		messages = append(messages, message{"assistant", first.Text}, message{"user", "From where?"})
		second := turn()
		if first.Finish == "" || first.CachedTokens != 0 || second.CachedTokens <= first.PromptTokens/2 {
			t.Errorf("got %+v and then %+v, want a miss and then most of the first turn cached", first, second)
		}
		t.Logf("second turn: %d of %d prompt tokens cached", second.CachedTokens, second.PromptTokens)
	})
}
