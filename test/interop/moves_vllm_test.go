//go:build interop

package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// logOf returns about 550 tokens, which fill four of vLLM's blocks.
func logOf(seed uint64) string { return shippingLog(rand.New(rand.NewPCG(seed, 0)), 40) }

func startWithPool(t *testing.T, kv string, backends ...string) *gateway {
	t.Helper()
	return startGateway(t, nil, "--config", writeSlotSettings(t, fmt.Sprintf("pools: [{name: test, kv: {%s}, backends: [%s]}]", kv, strings.Join(backends, ","))))
}

// lastingPort is below those that the system hands out, since an engine takes a minute to bind it.
func lastingPort(t *testing.T) string {
	t.Helper()
	for range 100 {
		port := strconv.Itoa(20_000 + rand.IntN(10_000))
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			must(t, listener.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return ""
}

// startVLLMPair returns two engines with that connector, and the ports of their side channels.
func startVLLMPair(t *testing.T, connector object) (engines []*server, ports []string) {
	t.Helper()
	here, _ := os.Getwd()
	settings, _ := json.Marshal(connector)
	for range 2 {
		addr, port := "127.0.0.1:"+lastingPort(t), lastingPort(t)
		env, args := vllmSettings(t)
		env = append(env, "PYTHONPATH="+here+":"+installed(t, "nixl"), "PYTHONHASHSEED=0", "UCX_TLS=tcp,self", "UCX_NET_DEVICES=lo", "AWS_EC2_METADATA_DISABLED=true",
			"VLLM_NIXL_SIDE_CHANNEL_HOST=127.0.0.1", "VLLM_NIXL_SIDE_CHANNEL_PORT="+port, "VLLM_P2P_SIDE_CHANNEL_HOST=127.0.0.1", "VLLM_P2P_SIDE_CHANNEL_PORT="+port)
		args = slices.Concat(args, hostAndPortFlags(addr), []string{"--kv-transfer-config", string(settings)})
		engine := startServer(t, "vLLM", addr, engineCommand(installed(t, "vllm/bin/python"), env, args...))
		t.Cleanup(engine.stopGently)
		engines, ports = append(engines, engine), append(ports, port)
	}
	for _, engine := range engines {
		engine.awaitOK(t, startLimit, engine.url()+"/health")
	}
	return engines, ports
}

// loadedTokens returns how many a vLLM has got from outside its own cache, by its own count.
func (s *server) loadedTokens(t *testing.T) int {
	t.Helper()
	response, err := send(t.Context(), http.MethodGet, s.url()+"/metrics", nil)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if series, value, _ := strings.Cut(lines.Text(), " "); strings.HasPrefix(series, "vllm:external_prefix_cache_hits_total") {
			tokens, _ := strconv.ParseFloat(value, 64)
			return int(tokens)
		}
	}
	return 0
}

// onlyOn has one engine compute a prompt, while the other is drained.
func (g *gateway) onlyOn(t *testing.T, other *server, do func()) {
	t.Helper()
	g.setDraining(t, other, true)
	do()
	g.setDraining(t, other, false)
}

// seemSlower has each engine compute some prompts, the decoder while it is stopped for most of the time. Between idle
// engines of one speed, no split would be worth it.
func (g *gateway) seemSlower(t *testing.T, prefiller, decoder *server) {
	compute := func() {
		for i, length := range []int{200, 1500, 700} {
			g.ask(t, message{"user", logOf(uint64(40 + i))[:length]})
		}
	}
	g.onlyOn(t, decoder, compute)
	ctx, stop := context.WithCancel(t.Context())
	var brake sync.WaitGroup
	defer brake.Wait()
	defer stop()
	brake.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			_ = syscall.Kill(-decoder.cmd.Process.Pid, syscall.SIGSTOP)
			time.Sleep(400 * time.Millisecond)
			_ = syscall.Kill(-decoder.cmd.Process.Pid, syscall.SIGCONT)
		}
	})
	g.onlyOn(t, prefiller, compute)
}

func (g *gateway) expectSplits(t *testing.T, kind string, prefiller, decoder *server) {
	g.seemSlower(t, prefiller, decoder)
	splits := 0
	expectSplit := func(t *testing.T, do func()) {
		t.Helper()
		before := decoder.loadedTokens(t)
		do()
		splits++
		g.await(t, settleLimit, func() error {
			if done, loaded := g.reading(t, "kv_transfers_total", kind+`",outcome="ok`), decoder.loadedTokens(t)-before; done != splits || loaded < 384 {
				return fmt.Errorf("%d of %d requests were split, and the decoder loaded %d tokens of the last", done, splits, loaded)
			}
			return nil
		})
	}
	runStep(t, "a split answer is the same, with the prefiller's cached tokens", func(t *testing.T) {
		var whole answer
		start := message{"user", logOf(1)}
		g.onlyOn(t, decoder, func() { g.ask(t, start) })
		longer := message{"user", start.Content + logOf(2) + logOf(3)} // or else a pull of the start would do
		expectSplit(t, func() {
			split := g.ask(t, longer)
			whole = prefiller.ask(t, longer)
			if cached := split.usage.Details.CachedTokens; split.replica != decoder.addr || split.text != whole.text || cached != 512 {
				t.Errorf("split: %+v\nwhole: %+v", split, whole)
			}
		})
	})
	for i, path := range []string{"/v1/completions", "/v1/responses", "/v1/messages"} {
		runStep(t, path[len("/v1/"):], func(t *testing.T) {
			prompt := logOf(uint64(10 + i))
			body := []object{
				{"prompt": prompt, "max_tokens": 4, "min_tokens": 3}, {"input": prompt, "max_output_tokens": 4},
				{"messages": []message{{"user", prompt}}, "max_tokens": 4},
			}[i]
			body["model"] = model
			call := func() {
				var reply struct{ Usage object }
				_, err := exchangeJSON(http.MethodPost, g.url()+path, body, &reply)
				must(t, err)
				t.Logf("usage: %v", reply.Usage)
			}
			expectSplit(t, call)
		})
	}
}

func (g *gateway) expectFallback(t *testing.T, kind string, prefiller, decoder *server) {
	runStep(t, "the decoder serves alone when the prefiller has died", func(t *testing.T) {
		prompt := message{"user", logOf(20)}
		var whole answer
		g.onlyOn(t, decoder, func() { whole = g.ask(t, prompt) })
		prefiller.stopGently()
		if alone := g.ask(t, prompt); alone.text != whole.text || alone.usage.Details.CachedTokens != 0 {
			t.Errorf("alone: %+v\nbefore: %+v", alone, whole)
		}
		t.Logf("splits that failed: %d", g.reading(t, "kv_transfers_total", kind+`",outcome="failed`))
	})
}

func TestVLLMSplitByNIXL(t *testing.T) {
	engines, _ := startVLLMPair(t, object{"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_buffer_device": "cpu"})
	g := startWithPool(t, "", fmt.Sprintf("{url: %q, role: prefill}", engines[0].url()), fmt.Sprintf("{url: %q, role: decode}", engines[1].url()))
	g.expectSplits(t, "nixl", engines[0], engines[1])
	g.expectFallback(t, "nixl", engines[0], engines[1])
}

func TestVLLMSplitAndPullByTheP2PTier(t *testing.T) {
	engines, ports := startVLLMPair(t, object{"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": object{
		"spec_name": "HostOffloadingSpec", "spec_module_path": "host_offload", "cpu_bytes_to_use": 400_000_000, "secondary_tiers": []object{{"type": "p2p"}},
	}})
	backend := func(i int, role string) string {
		return fmt.Sprintf("{url: %q, role: %q, kv: {peerPort: %s}}", engines[i].url(), role, ports[i])
	}
	runStep(t, "a replica pulls from one that drains", func(t *testing.T) {
		g, prompt := startWithPool(t, "", backend(0, ""), backend(1, "")), message{"user", logOf(30)}
		var first answer
		g.onlyOn(t, engines[1], func() { first = g.ask(t, prompt) })
		g.setDraining(t, engines[0], true)
		pulled := g.ask(t, prompt)
		if pulled.replica != engines[1].addr || pulled.text != first.text || !pulled.wasMostlyCached() || g.reading(t, "kv_transfers_total", "pull") != 1 {
			t.Errorf("pulled: %+v\nfirst: %+v", pulled, first)
		}
		t.Logf("TTFT %v, and %v computed", pulled.ttft, first.ttft)
	})
	runStep(t, "a hand-over is a pull", func(t *testing.T) {
		g, before := startWithPool(t, "warm: 8MiB", backend(0, ""), backend(1, "")), engines[1].loadedTokens(t)
		g.onlyOn(t, engines[1], func() { g.ask(t, message{"user", logOf(31)}) })
		g.setDraining(t, engines[0], true)
		g.awaitState(t, engines[0], "drained")
		if loaded := engines[1].loadedTokens(t) - before; loaded < 384 {
			t.Errorf("the replica that stays has loaded %d tokens", loaded)
		}
	})
	g := startWithPool(t, "", backend(0, "prefill"), backend(1, "decode"))
	g.expectSplits(t, "p2p", engines[0], engines[1])
	g.expectFallback(t, "p2p", engines[0], engines[1])
}
