//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Each prompt fills four of vLLM's blocks of 128 tokens. Its own cache holds two prompts.
const tierPromptTokens = 512

func tierPrompt(n uint64) string {
	random, words := rand.New(rand.NewPCG(n, 0)), strings.Fields("red green blue cat dog ship port sea")
	var text strings.Builder
	for range tierPromptTokens + 8 {
		text.WriteString(words[random.IntN(len(words))] + " ")
	}
	return text.String()
}

// startPublishingVLLM also returns the gateway's settings for its events.
func startPublishingVLLM(t *testing.T, moreEnv []string, connector object, flags ...string) (engine *server, kv string) {
	t.Helper()
	dir, err := os.MkdirTemp("", "kv") // a socket's path must be short
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	events, replay := "ipc://"+filepath.Join(dir, "events"), "ipc://"+filepath.Join(dir, "replay")
	eventsConfig, _ := json.Marshal(object{"enable_kv_cache_events": true, "publisher": "zmq", "endpoint": events, "replay_endpoint": replay})
	transferConfig, _ := json.Marshal(connector)
	addr := freeAddrs(t, 1)[0]
	env, args := vllmSettings(t)
	args = slices.Concat(args, hostAndPortFlags(addr), flags, []string{
		"--max-model-len", "1024", "--num-gpu-blocks-override", "10",
		"--kv-events-config", string(eventsConfig), "--kv-transfer-config", string(transferConfig),
	})
	engine = startServer(t, "vLLM", addr, engineCommand(installed(t, "vllm/bin/python"), slices.Concat(env, moreEnv), args...))
	t.Cleanup(engine.stopGently)
	engine.awaitOK(t, startLimit, engine.url()+"/health")
	return engine, fmt.Sprintf("events: %q, replay: %q", events, replay)
}

// stopGently lets an engine remove its shared memory.
func (s *server) stopGently() {
	if s.cmd.Process.Signal(os.Interrupt) == nil {
		select {
		case <-s.exited:
		case <-time.After(settleLimit):
		}
	}
}

// expectFrom checks that the router knew the tier, and that the engine did load the prompt and answers as before.
func (g *gateway) expectFrom(t *testing.T, tier, prompt string, fields object, first chatReply) {
	t.Helper()
	began := time.Now()
	believed, reply := g.askAbout(t, prompt, fields)
	if believed.From != tier || believed.CachedTokens < tierPromptTokens*3/4 || reply.Usage.Details.CachedTokens != tierPromptTokens {
		t.Errorf("the router believed %+v and the engine had %d tokens, want %d from %s", believed, reply.Usage.Details.CachedTokens, tierPromptTokens, tier)
	}
	if got, want := reply.Choices[0].Message, first.Choices[0].Message; got != want {
		t.Errorf("from %s the answer is %q, and was %q", tier, got, want)
	}
	t.Logf("from %s: %v", tier, time.Since(began).Round(time.Millisecond))
}

func (g *gateway) fill(t *testing.T, prompts ...uint64) {
	t.Helper()
	for _, n := range prompts {
		if believed, reply := g.askAbout(t, tierPrompt(n), nil); believed.CachedTokens != 0 || reply.Usage.Details.CachedTokens != 0 {
			t.Fatalf("a new prompt was believed %+v, with the usage %+v", believed, reply.Usage)
		}
	}
}

// nixlForBuckets returns a Python path to NIXL's build for CUDA 12. The other's S3 plugin needs a library from NVIDIA's toolkit.
func nixlForBuckets(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "nixl_meta_utils.py"), []byte("def detect_cuda_major(): return 12\n"), 0o600))
	return dir + ":" + installed(t, "nixl-cu12")
}

func TestVLLMOffloading(t *testing.T) {
	for _, tier := range []string{"disk", "shared"} {
		t.Run(tier, func(t *testing.T) {
			lower := object{"type": "fs", "root_dir": t.TempDir(), "enable_kv_events": true, "locality": "LOCAL"}
			here, _ := os.Getwd()
			// vLLM reads NIXL's timings of each transfer, and dies if they are off. They stay in the process.
			env, flags := []string{"PYTHONPATH=" + here + ":" + nixlForBuckets(t), "PYTHONHASHSEED=0", "NIXL_TELEMETRY_ENABLE=y"}, []string{"--enable-scale-out"}
			if tier == "shared" {
				s3, _ := startSeaweedFS(t)
				lower, flags = object{"type": "obj", "enable_kv_events": true, "locality": "REMOTE", "store_config": object{
					"bucket": "slots", "endpoint_override": s3.addr, "scheme": "http", "region": "test", "access_key": "test", "secret_key": "test-secret",
				}}, nil
			}
			engine, kv := startPublishingVLLM(t, env, object{"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": object{
				"spec_name": "HostOffloadingSpec", "spec_module_path": "host_offload", "cpu_bytes_to_use": 100_000_000, // four prompts
				"self_describing_kv_events": tier == "shared", "secondary_tiers": []object{lower},
			}}, flags...)
			g := startFollowing(t, kv, engine)

			salted := object{"cache_salt": "pepper"}
			_, first := g.askAbout(t, tierPrompt(1), salted)
			_, second := g.askAbout(t, tierPrompt(2), nil)
			g.fill(t, 3)
			g.awaitHeld(t, tier, 3*tierPromptTokens)
			g.expectFrom(t, "ram", tierPrompt(1), salted, first)
			g.fill(t, 4, 5, 6)
			g.awaitHeld(t, tier, 6*tierPromptTokens)
			g.expectFrom(t, tier, tierPrompt(2), nil, second)

			// A new gateway learns all of it by replay.
			g.terminate(t)
			g = startFollowing(t, kv, engine)
			g.awaitHeld(t, tier, 6*tierPromptTokens)
			g.awaitReading(t, "kv_event_batches_total", "malformed", 0)
		})
	}
}

func startLMCache(t *testing.T, env []string, store string) (cache *server, enginePort string) {
	t.Helper()
	addrs := freeAddrs(t, 2)
	_, httpPort, _ := net.SplitHostPort(addrs[0])
	_, enginePort, _ = net.SplitHostPort(addrs[1])
	cache = startServer(t, "LMCache", addrs[0], engineCommand(installed(t, "vllm/bin/python"), env,
		"-c", "from lmcache.cli.main import main; main()", "server", "--host", "127.0.0.1", "--port", enginePort, "--http-host", "127.0.0.1", "--http-port", httpPort,
		"--l1-size-gb", "0.25", "--no-l1-use-lazy", "--eviction-policy", "LRU", "--l2-adapter", fmt.Sprintf(`{"type":"fs","base_path":%q}`, store)))
	t.Cleanup(cache.stopGently)
	cache.awaitOK(t, startLimit, cache.url()+"/status")
	return cache, enginePort
}

func TestVLLMWithLMCache(t *testing.T) {
	env := []string{"PYTHONPATH=" + installed(t, "lmcache"), "LMCACHE_TRACK_USAGE=false", "DO_NOT_TRACK=1", "HF_HUB_OFFLINE=1"}
	cache, port := startLMCache(t, env, t.TempDir())
	engine, kv := startPublishingVLLM(t, env, object{
		"kv_connector": "LMCacheMPConnector", "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector", "kv_role": "kv_both",
		"kv_connector_extra_config": object{"lmcache.mp.server_urls": "tcp://127.0.0.1:" + port, "lmcache.mp.mp_transfer_mode": "lmcache_driven"},
	})
	g := startFollowing(t, fmt.Sprintf("%s, lmcache: %q", kv, cache.url()), engine)

	_, first := g.askAbout(t, tierPrompt(1), nil)
	_, second := g.askAbout(t, tierPrompt(2), nil)
	g.fill(t, 3, 4)
	g.await(t, settleLimit, func() error {
		held := g.reading(t, "kv_events_held_tokens", `tier="ram"`)
		return wanting(held >= 3*tierPromptTokens, "LMCache has announced %d tokens", held)
	})
	g.expectFrom(t, "ram", tierPrompt(1), nil, first)

	// With RAM emptied, the prompt is only on disk. It is back in RAM by the time another has freed the engine's memory.
	response, err := send(t.Context(), http.MethodPost, cache.url()+"/cache/clear", object{})
	must(t, err)
	must(t, response.Body.Close())
	g.fill(t, 5)
	running := make(chan struct{})
	var ahead sync.WaitGroup
	defer ahead.Wait()
	ahead.Go(func() {
		large := []message{{"user", tierPrompt(6) + tierPrompt(7)[:1700]}}
		g.chat(t.Context(), chatRequest{messages: large, tokens: 40, stream: true, onFirstToken: func(string) { close(running) }})
	})
	select {
	case <-running:
	case <-time.After(settleLimit):
		t.Fatal("the request ahead did not begin")
	}
	g.expectFrom(t, "ram", tierPrompt(2), nil, second)
	g.awaitReading(t, "lmcache_calls_total", `call="prefetch",outcome="done"`, 1)
}
