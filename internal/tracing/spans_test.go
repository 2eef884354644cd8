package tracing

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
)

const (
	ms          = time.Millisecond
	callerTrace = "0123456789abcdef0123456789abcdef"
	callerSpan  = "00000000000000aa"
	sampled     = "00-" + callerTrace + "-" + callerSpan + "-01"
)

var arrived = time.Unix(1_800_000_000, 0)

func chat(attempts ...Attempt) Request {
	return Request{Route: "chat", Method: "POST", Path: "/v1/chat/completions", Model: "m", Status: 200, Arrived: arrived, Duration: time.Second, Attempts: attempts}
}

func outline(s *otlp.Span) string {
	at := func(nanos uint64) time.Duration { return time.Unix(0, int64(nanos)).Sub(arrived) }
	return fmt.Sprint(s.Name, " ", s.Kind, " ", at(s.StartTimeUnixNano), " ", at(s.EndTimeUnixNano), " ", s.Status.GetCode())
}

func TestARetriedRequestJoinsItsCallersTrace(t *testing.T) {
	r := newReceiver(t)
	tracer := start(t, Options{Endpoint: r.url})
	parent, state := []byte(sampled), []byte("vendor=1")
	tr := tracer.Begin(parent, state)
	clear(parent)
	clear(state)
	first, second := tr.Attempt(), tr.Attempt()
	request := chat(
		Attempt{Replica: "a:8000", Engine: "vllm", Error: "connect", Queued: 20 * ms, Sent: arrived.Add(30 * ms), Duration: 70 * ms},
		Attempt{Replica: "[::1]:81/base", Engine: "llama.cpp", Model: "small", Sent: arrived.Add(100 * ms), Duration: 900 * ms},
	)
	request.ID, request.Tenant, request.Stream, request.TTFT, request.Predicted = "req_1", "acme", true, 350*ms, 500*ms
	request.MaxTokens, request.PromptTokens, request.CachedTokens, request.OutputTokens = 64, 100, 80, 7
	tr.End(request)
	tracer.Close()

	want := []struct {
		outline    string
		attributes map[string]any
	}{
		{"POST /v1/chat/completions SPAN_KIND_SERVER 0s 1s STATUS_CODE_UNSET", map[string]any{
			"http.request.method": "POST", "http.route": "/v1/chat/completions", "url.path": "/v1/chat/completions", "http.response.status_code": 200,
			"headway.request.id": "req_1", "headway.model": "m", "headway.tenant": "acme", "headway.ttft": 0.35, "headway.ttft.predicted": 0.5,
		}},
		{"queue SPAN_KIND_INTERNAL 10ms 30ms STATUS_CODE_UNSET", nil},
		{"chat m SPAN_KIND_CLIENT 30ms 100ms STATUS_CODE_ERROR", map[string]any{
			"gen_ai.operation.name": "chat", "gen_ai.provider.name": "vllm", "gen_ai.request.model": "m", "gen_ai.request.max_tokens": 64,
			"gen_ai.request.stream": true, "headway.replica": "a:8000", "server.address": "a", "server.port": 8000, "error.type": "connect",
		}},
		{"chat small SPAN_KIND_CLIENT 100ms 1s STATUS_CODE_UNSET", map[string]any{
			"gen_ai.operation.name": "chat", "gen_ai.provider.name": "llama.cpp", "gen_ai.request.model": "small", "gen_ai.request.max_tokens": 64,
			"gen_ai.request.stream": true, "headway.replica": "[::1]:81/base", "server.address": "::1", "server.port": 81,
			"gen_ai.response.time_to_first_chunk": 0.25, "gen_ai.usage.input_tokens": 100, "gen_ai.usage.cache_read.input_tokens": 80, "gen_ai.usage.output_tokens": 7,
		}},
	}
	if len(r.spans) != len(want) {
		t.Fatalf("got %v", r.spans)
	}
	ids, wantParent := map[string]bool{}, callerSpan
	for i, s := range r.spans {
		if outline(s) != want[i].outline || !maps.Equal(values(s.Attributes), want[i].attributes) {
			t.Errorf("got %s %v\nwant %v", outline(s), values(s.Attributes), want[i])
		}
		if got := fmt.Sprintf("%x %x %s", s.TraceId, s.ParentSpanId, s.TraceState); got != callerTrace+" "+wantParent+" vendor=1" {
			t.Errorf("%s has the trace, parent and state %s", s.Name, got)
		}
		ids[string(s.SpanId)], wantParent = true, fmt.Sprintf("%x", r.spans[0].SpanId)
	}
	if len(ids) != len(want) || tr.ID() != callerTrace || tr.Restarted() {
		t.Errorf("%d span ids in trace %s, restarted: %t", len(ids), tr.ID(), tr.Restarted())
	}
	for i, header := range [][]byte{first, second} {
		if want := fmt.Sprintf("00-%s-%x-01", callerTrace, r.spans[2+i].SpanId); string(header) != want {
			t.Errorf("attempt %d sent %s, and its span is %s", i, header, want)
		}
	}
}

func TestAContinuedStreamHasItsFirstChunkOnTheAttemptThatWasCut(t *testing.T) {
	request := chat(
		Attempt{Replica: "a:1", Error: "cut", Sent: arrived, Duration: 500 * ms},
		Attempt{Replica: "b:1", Sent: arrived.Add(500 * ms), Duration: 500 * ms},
	)
	request.Stream, request.TTFT = true, 250*ms
	spans := exported(t, request)
	for i, want := range []any{nil, 0.25, nil} {
		if got := values(spans[i].Attributes)["gen_ai.response.time_to_first_chunk"]; got != want {
			t.Errorf("span %d has %v, want %v", i, got, want)
		}
	}
}

func TestAWaitThatWasGivenUpHasNoCall(t *testing.T) {
	spans := exported(t, chat(Attempt{Error: "queue_timeout", Queued: time.Second, Sent: arrived.Add(time.Second)}))
	if len(spans) != 2 || outline(spans[1]) != "queue SPAN_KIND_INTERNAL 0s 1s STATUS_CODE_ERROR" {
		t.Errorf("got %v", spans)
	}
}

func TestWhoseFailureItIs(t *testing.T) {
	for _, c := range []struct {
		status             int
		code, attemptError string
		server, client     any
	}{
		{200, "stream_cut", "cut", "stream_cut", "cut"},
		{200, "client_gone", "client_gone", nil, nil},
		{400, "", "", nil, "400"},
		{429, "queue_full", "", nil, nil},
		{500, "", "", "500", "500"},
		{503, "no_replica", "connect", "no_replica", "connect"},
	} {
		request := chat(Attempt{Replica: "a:1", Sent: arrived, Error: c.attemptError})
		request.Status, request.Error = c.status, c.code
		spans := exported(t, request)
		for i, want := range []any{c.server, c.client} {
			got, failed := values(spans[i].Attributes)["error.type"], spans[i].Status.GetCode() == otlp.Status_STATUS_CODE_ERROR
			if got != want || failed != (want != nil) {
				t.Errorf("%d %s: %s has error.type %v, want %v", c.status, c.code, outline(spans[i]), got, want)
			}
		}
	}
}

func TestSpansHaveFewNames(t *testing.T) {
	for _, c := range [][5]string{
		{"completions", "POST", "/v1/completions?key=secret", "POST /v1/completions", "text_completion m"},
		{"messages", "POST", "/v1/messages", "POST /v1/messages", "chat m"},
		{"responses", "POST", "/v1/responses", "POST /v1/responses", "chat m"},
		{"embeddings", "POST", "/v1/embeddings", "POST /v1/embeddings", "embeddings m"},
		{"stored_response", "GET", "/v1/responses/resp_1", "GET /v1/responses/{id}", "stored_response m"},
		{"stored_response", "POST", "/v1/responses/resp_1/cancel", "POST /v1/responses/{id}/cancel", "stored_response m"},
		{"", "BREW", "/pot", "HTTP", "m"},
	} {
		request := chat(Attempt{Replica: "a:1", Sent: arrived})
		request.Route, request.Method, request.Path = c[0], c[1], c[2]
		if spans := exported(t, request); spans[0].Name != c[3] || spans[1].Name != c[4] || strings.Contains(fmt.Sprint(spans), "secret") {
			t.Errorf("%v gave %v", c, spans)
		}
	}
}

func TestLongOrBrokenTextDoesNotSpoilABatch(t *testing.T) {
	request := chat(Attempt{Replica: "a:1", Sent: arrived})
	request.Model, request.Path = "\xff"+strings.Repeat("é", 1000), "/\xfe"
	spans := exported(t, request)
	if model := values(spans[1].Attributes)["gen_ai.request.model"]; model != "?"+strings.Repeat("é", 127)+"?" {
		t.Errorf("the model is %q", model)
	}
}
