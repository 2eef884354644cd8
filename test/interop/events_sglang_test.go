//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

// startSGLang runs it on the CPU, with vLLM's torch and none of its own kernels. Its cache holds two prompts.
func startSGLang(t *testing.T) (engine *server, kv string) {
	t.Helper()
	addrs := freeAddrs(t, 3)
	events, replay := "tcp://"+addrs[1], "tcp://"+addrs[2]
	eventsConfig, _ := json.Marshal(object{"publisher": "zmq", "endpoint": events, "bind": true, "replay_endpoint": replay})
	env := []string{
		"PYTHONPATH=" + installed(t, "sglang"), "HOME=" + t.TempDir(), "HF_HUB_OFFLINE=1", "SGLANG_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo",
		"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION=0", // or a probe would wait for a prefill
	}
	engine = startServer(t, "SGLang", addrs[0], engineCommand(installed(t, "vllm/bin/python"), env, slices.Concat([]string{
		"-m", "sglang.launch_server", "--model-path", installed(t, "model"), "--served-model-name", model,
		"--device", "cpu", "--dtype", "float32", "--attention-backend", "torch_native", "--grammar-backend", "none", "--disable-overlap-schedule",
		"--max-total-tokens", "1280", "--context-length", "1024", "--enable-metrics", "--enable-cache-report", "--kv-events-config", string(eventsConfig),
	}, hostAndPortFlags(addrs[0]))...))
	engine.awaitOK(t, startLimit, engine.url()+"/health")
	return engine, fmt.Sprintf("events: %q, replay: %q", events, replay)
}

func TestSGLangEvents(t *testing.T) {
	engine, kv := startSGLang(t)
	g := startFollowing(t, kv, engine)
	g.expectDetected(t, engine, "sglang", model)
	ask := func(s *server, n uint64, fields object) {
		t.Helper()
		request := chatRequest{messages: []message{{"user", tierPrompt(n)}}, tokens: 4, stream: true, fields: fields}
		if a := s.chat(t.Context(), request); !a.completes(request) {
			t.Fatalf("got %+v", a)
		}
	}
	salted := object{"cache_salt": "pepper"}
	ask(g.server, 1, salted)
	ask(g.server, 2, nil)
	g.awaitReading(t, "kv_joins_total", "joined", 2)
	g.awaitHeld(t, "gpu", 2*tierPromptTokens)

	// A request that passes the gateway by evicts the first prompt, so only events can tell of that.
	batches := g.reading(t, "kv_event_batches_total", "")
	ask(engine, 3, nil)
	g.await(t, settleLimit, func() error {
		return wanting(g.reading(t, "kv_event_batches_total", "") > batches, "no events have come")
	})
	for _, tc := range []struct {
		prompt uint64
		fields object
		held   bool
	}{{2, nil, true}, {1, salted, false}} {
		believed, reply := g.askAbout(t, tierPrompt(tc.prompt), tc.fields)
		if cached := reply.Usage.Details.CachedTokens; believed.CachedTokens > tierPromptTokens/2 != tc.held || cached > tierPromptTokens/2 != tc.held {
			t.Errorf("prompt %d: the router believed %+v, and the engine had %d tokens", tc.prompt, believed, cached)
		}
	}
	g.awaitReading(t, "kv_event_batches_total", "malformed", 0)
}
