package engine

import (
	"errors"
	"slices"
	"testing"
)

func TestPromptsAreTokenizedByTheBestRoute(t *testing.T) {
	const chat, completions, responses = "/v1/chat/completions", "/v1/completions", "/v1/responses"
	plain := map[string]string{"/tokenize": `{"count":1,"tokens":[1]}`}
	rendering := map[string]string{
		"/tokenize": plain["/tokenize"], chat + "/render": `{"token_ids":[2]}`,
		completions + "/render": `[{"token_ids":[3]}]`, responses + "/render": `{"token_ids":[4]}`,
	}
	for _, tc := range []struct {
		routes     map[string]string
		kind       Kind
		path, body string
		want       []uint32
		err        error
	}{
		{rendering, VLLM, chat, `{}`, []uint32{2}, nil},
		{rendering, VLLM, completions, `{"prompt":"a"}`, []uint32{3}, nil},
		{rendering, VLLM, responses, `{}`, []uint32{4}, nil},
		{rendering, SGLang, chat, `{}`, []uint32{1}, nil},
		{plain, VLLM, chat, `{}`, []uint32{1}, nil},
		{plain, VLLM, responses, `{}`, nil, ErrNoTokens},
		{nil, VLLM, completions, `{"prompt":[5,6]}`, []uint32{5, 6}, nil},
	} {
		got, err := replay(t, tc.routes).Tokenize(t.Context(), tc.kind, tc.path, []byte(tc.body))
		if !slices.Equal(got, tc.want) || !errors.Is(err, tc.err) {
			t.Errorf("%s %s: got %v (%v), want %v (%v)", tc.kind, tc.path, got, err, tc.want, tc.err)
		}
	}
}

func TestConnectorsAndRanksShowInMetrics(t *testing.T) {
	for text, want := range map[string]Metrics{
		"# TYPE vllm:kv_offload_total_bytes_total counter\n":                                     {Offloads: true, Limits: true},
		"# TYPE vllm:lmcache_mp_lookup_duration_seconds histogram\n":                             {Offloads: true},
		"# TYPE lmcache:num_hit_tokens_total counter\n":                                          {Offloads: true},
		"# TYPE sglang:hicache_host_total_tokens gauge\n":                                        {Offloads: true},
		"# TYPE vllm:nixl_bytes_transferred histogram\n":                                         {NIXL: true},
		"# TYPE vllm:external_prefix_cache_hits_total counter\n":                                 {},
		"vllm:num_requests_running{engine=\"0\"} 0\nvllm:num_requests_running{engine=\"1\"} 0\n": {Kind: VLLM, Ranks: 2},
	} {
		if got, err := parseMetrics([]byte(text)); err != nil || got != want {
			t.Errorf("%q: got %+v (%v), want %+v", text, got, err, want)
		}
	}
}

func TestSGLangSaysWhichHalfItDoes(t *testing.T) {
	for route, half := range map[string][2]string{"/server_info": {"prefill", "prefill"}, "/get_server_info": {"null", "whole"}} {
		info, err := replay(t, map[string]string{
			"/health": " ", "/v1/models": `{"data":[{"id":"m","owned_by":"sglang"}]}`,
			route: `{"disaggregation_mode":"` + half[0] + `","disaggregation_bootstrap_port":8998}`,
		}).Probe(t.Context(), Info{})
		if err != nil || info.Half != half[1] || info.BootstrapPort != 8998 {
			t.Errorf("%s: got %+v (%v)", route, info, err)
		}
	}
}

func TestATokenizerIsNotAskedForAStream(t *testing.T) {
	got := unstreamed([]byte(`{"stream":true,"tools":[{"z":1,"a":2}],"stream_options":{}}`))
	if want := `{"tools":[{"z":1,"a":2}]}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
