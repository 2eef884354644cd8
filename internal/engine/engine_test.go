package engine

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/captures"
	"github.com/headway-gateway/headway/internal/upstream"
)

// replay serves captures by path. A value that is not a capture's name is served as it is.
func replay(t *testing.T, routes map[string]string) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, body := http.StatusOK, []byte(routes[r.URL.Path])
		if len(body) == 0 {
			status = http.StatusNotFound
		} else if !strings.ContainsAny(string(body), "{ ") {
			status, body = captures.Read(t, string(body))
		}
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	target, _ := upstream.NewTarget(server.URL, "", "")
	return NewClient(target)
}

func TestEnginesAreDetected(t *testing.T) {
	for _, tc := range []struct {
		routes map[string]string
		want   Info
		hint   string
	}{{
		map[string]string{"/health": "vllm/health", "/v1/models": "vllm/v1_models", "/metrics": "vllm/metrics"},
		Info{Kind: VLLM, Models: []Model{{ID: "smol", ContextTokens: 4096}}}, "--enable-prompt-tokens-details",
	}, {
		map[string]string{"/health": "llama.cpp/health", "/v1/models": "llama.cpp/v1_models", "/props": "llama.cpp/props", "/metrics": "llama.cpp/metrics_disabled"},
		Info{Kind: LlamaCpp, Models: []Model{{ID: "tiny", Aliases: []string{}}}, Slots: 2, SlotTokens: 4096}, "--metrics",
	}, {
		map[string]string{"/": "ollama/root", "/v1/models": "ollama/v1_models"},
		Info{Kind: Ollama, Models: []Model{{ID: "smol:latest", Aliases: []string{"smol"}}}, lacksHealth: true}, "OLLAMA_NUM_PARALLEL",
	}, {
		map[string]string{"/health": " ", "/v1/models": `{"data":[{"id":"m","owned_by":"sglang"},{"id":"tuned","owned_by":"sglang","parent":"m"}]}`},
		Info{Kind: SGLang, Models: []Model{{ID: "m"}, {ID: "tuned", Parent: "m"}}}, "--enable-metrics",
	}, {
		map[string]string{"/v1/models": `{"data":[{"id":"m"}]}`},
		Info{Kind: OpenAI, Models: []Model{{ID: "m"}}, lacksHealth: true}, "",
	}, {
		map[string]string{"/health": " "},
		Info{Kind: OpenAI, Unlisted: true}, "",
	}} {
		client := replay(t, tc.routes)
		got, err := client.Probe(t.Context(), Info{})
		if tc.want.Address = strings.TrimPrefix(client.root, "http://"); err != nil || !reflect.DeepEqual(got, tc.want) {
			t.Errorf("got %+v (%v), want %+v", got, err, tc.want)
		}
		metrics, _ := client.Scrape(t.Context())
		if hints := strings.Join(Hints(got, metrics), "; "); !strings.Contains(hints, tc.hint) {
			t.Errorf("%s: hints %q lack %q", got.Kind, hints, tc.hint)
		}
	}
}

func TestAServerWithNeitherHealthNorModelsIsNoEngine(t *testing.T) {
	if _, err := replay(t, nil).Probe(t.Context(), Info{}); err == nil || !strings.Contains(err.Error(), "/v1/models answered 404") {
		t.Errorf("got %v", err)
	}
}

func TestAPassingRefusalDoesNotMakeABackendACatchAll(t *testing.T) {
	routes := map[string]string{"/health": " ", "/v1/models": "vllm/v1_models"}
	known, _ := replay(t, routes).Probe(t.Context(), Info{})
	for _, refusal := range []string{"vllm/error_bad_json", ""} {
		routes := map[string]string{"/health": " ", "/v1/models": refusal}
		if got, err := replay(t, routes).Probe(t.Context(), known); err == nil || !reflect.DeepEqual(got, known) {
			t.Errorf("after %q: %+v (%v)", refusal, got, err)
		}
	}
}

func TestMetricsAreRead(t *testing.T) {
	_, vllm := captures.Read(t, "vllm/metrics")
	_, llama := captures.Read(t, "llama.cpp/metrics")
	type reading struct {
		running, waiting int
		usage            float64
		hasUsage, steps  bool
		cacheTokens      int
	}
	for name, tc := range map[string]struct {
		text string
		want reading
	}{
		"real vLLM":         {string(vllm), reading{hasUsage: true, steps: true, cacheTokens: 23296}},
		"real llama.cpp":    {string(llama), reading{steps: true}},
		"old name":          {"vllm:gpu_cache_usage_perc 0.5\r\n", reading{usage: 0.5, hasUsage: true}},
		"new name":          {"vllm:kv_cache_usage_perc 0.5", reading{usage: 0.5, hasUsage: true}},
		"neither: unknown":  {"vllm:num_requests_running 2\n", reading{running: 2}},
		"nonsense: unknown": {"vllm:kv_cache_usage_perc NaN\nvllm:num_requests_running -3\n", reading{}},
		"two engines": {`vllm:num_requests_waiting{engine="0"} 3
vllm:num_requests_waiting{engine="1"} 25
vllm:kv_cache_usage_perc{engine="0"} 0.5
vllm:kv_cache_usage_perc{engine="1"} 1
`, reading{waiting: 28, usage: 0.75, hasUsage: true}},
		"SGLang, once for each tensor-parallel rank": {`sglang_num_running_reqs{tp_rank="0"} 4
sglang_num_running_reqs{tp_rank="1"} 4
sglang:max_total_num_tokens{tp_rank="0"} 1000
`, reading{running: 4, cacheTokens: 1000}},
	} {
		m, err := parseMetrics([]byte(tc.text))
		r := m.Report
		if got := (reading{r.Running, r.Waiting, r.KVUsage, r.HasKVUsage, r.HasProgress, m.CacheTokens}); err != nil || got != tc.want {
			t.Errorf("%s: got %+v (%v), want %+v", name, got, err, tc.want)
		}
	}
}
