package tracing

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// A Request is a finished one. What is unknown is zero.
type Request struct {
	// Route is an openai.Route's name, or empty if none matched. Error is the gateway's own code.
	ID, Route, Method, Path, Model, Tenant, Error               string
	Status, MaxTokens, PromptTokens, CachedTokens, OutputTokens int
	Stream                                                      bool
	Arrived                                                     time.Time
	// These count from Arrived.
	TTFT, Predicted, Duration time.Duration
	Attempts                  []Attempt
}

// An Attempt is a wait in the queue and the call that followed it. Without a Replica it is only a wait,
// which was given up at Sent.
type Attempt struct {
	// Replica is host:port, and perhaps a path. Error is a short code, never a replica's message.
	Replica, Engine, Model, Error string
	// Queued is the wait just before Sent.
	Queued   time.Duration
	Sent     time.Time
	Duration time.Duration
}

// clientGone is the code of a request that its client cancelled, which is no failure.
const clientGone = "client_gone"

// End makes the request's spans and queues them for export. It copies what it keeps, and never waits.
func (tr *Trace) End(r Request) {
	if tr == nil || !tr.flags.IsSampled() {
		return
	}
	request := tr.emit(tr.caller(), tr.spanID(0), r.serverSpan())
	var calls uint64
	for i, attempt := range r.Attempts {
		if attempt.Queued > 0 {
			tr.emit(request, spanIDOf(rand.Uint64()), attempt.queueSpan())
		}
		if attempt.Replica != "" {
			calls++
			tr.emit(request, tr.spanID(calls), r.clientSpan(i))
		}
	}
}

// A span is what the SDK is told, all at once.
type span struct {
	name       string
	kind       trace.SpanKind
	start      time.Time
	duration   time.Duration
	failure    string
	attributes []attribute.KeyValue
}

func (tr *Trace) emit(parent context.Context, id trace.SpanID, s span) context.Context {
	failed := s.failure != "" && s.failure != clientGone
	if failed {
		s.text("error.type", s.failure)
	}
	ctx, made := tr.tracer.spans.Start(chosenIDs{tr.id, id}.in(parent), clean(s.name),
		trace.WithSpanKind(s.kind), trace.WithTimestamp(s.start), trace.WithAttributes(s.attributes...))
	if failed {
		made.SetStatus(codes.Error, "")
	}
	made.End(trace.WithTimestamp(s.start.Add(s.duration)))
	return ctx
}

var knownMethods = strings.Fields("CONNECT DELETE GET HEAD OPTIONS PATCH POST PUT QUERY TRACE")

func (r *Request) serverSpan() span {
	s := span{name: r.Method, kind: trace.SpanKindServer, start: r.Arrived, duration: r.Duration}
	if slices.Contains(knownMethods, r.Method) {
		s.text("http.request.method", r.Method)
	} else {
		s.name = "HTTP"
		s.text("http.request.method", "_OTHER")
	}
	path, _, _ := strings.Cut(r.Path, "?") // a query may hold a key
	if r.Route != "" {
		route := template(path)
		s.name += " " + route
		s.text("http.route", route)
	}
	s.text("url.path", path)
	s.count("http.response.status_code", r.Status)
	s.text("headway.request.id", r.ID)
	s.text("headway.model", r.Model)
	s.text("headway.tenant", r.Tenant)
	s.text("headway.error", r.Error)
	s.seconds("headway.ttft", r.TTFT)
	s.seconds("headway.ttft.predicted", r.Predicted)
	// By HTTP's conventions, a 4xx is not the server's failure. A stream that is cut after a 200 is.
	if r.Status >= http.StatusInternalServerError {
		s.failure = cmp.Or(r.Error, strconv.Itoa(r.Status))
	} else if r.Status < http.StatusBadRequest {
		s.failure = r.Error
	}
	return s
}

// template takes a stored response's id out of a path, so that spans have few names.
func template(path string) string {
	rest, stored := strings.CutPrefix(path, "/v1/responses/")
	if !stored {
		return path
	}
	_, action, _ := strings.Cut(rest, "/")
	return strings.TrimSuffix("/v1/responses/{id}/"+action, "/")
}

func (a *Attempt) queueSpan() span {
	s := span{name: "queue", kind: trace.SpanKindInternal, start: a.Sent.Add(-a.Queued), duration: a.Queued}
	if a.Replica == "" {
		s.failure = a.Error
	}
	return s
}

// operations has the routes that the GenAI conventions name differently. The others keep their names.
var operations = map[string]string{"completions": "text_completion", "responses": "chat", "messages": "chat"}

func (r *Request) clientSpan(i int) span {
	a := &r.Attempts[i]
	operation, model := cmp.Or(operations[r.Route], r.Route), cmp.Or(a.Model, r.Model)
	s := span{name: strings.TrimSpace(operation + " " + model), kind: trace.SpanKindClient, start: a.Sent, duration: a.Duration, failure: a.Error}
	s.text("gen_ai.operation.name", operation)
	s.text("gen_ai.provider.name", cmp.Or(a.Engine, "openai")) // an unknown engine still speaks that API
	s.text("gen_ai.request.model", model)
	s.count("gen_ai.request.max_tokens", r.MaxTokens)
	if r.Stream {
		s.attributes = append(s.attributes, attribute.Bool("gen_ai.request.stream", true))
	}
	s.text("headway.replica", a.Replica)
	if address, err := url.Parse("//" + a.Replica); err == nil {
		port, _ := strconv.Atoi(address.Port())
		s.text("server.address", address.Hostname())
		s.count("server.port", port)
	}
	// The first token may come from an attempt that was cut later, and so not from the last.
	if wait := r.Arrived.Add(r.TTFT).Sub(a.Sent); r.Stream && r.TTFT > 0 && wait <= a.Duration {
		s.seconds("gen_ai.response.time_to_first_chunk", wait)
	}
	// Usage stands on one span alone, so that sums over spans are right.
	if !slices.ContainsFunc(r.Attempts[i+1:], func(later Attempt) bool { return later.Replica != "" }) {
		s.count("gen_ai.usage.input_tokens", r.PromptTokens)
		s.count("gen_ai.usage.cache_read.input_tokens", r.CachedTokens)
		s.count("gen_ai.usage.output_tokens", r.OutputTokens)
	}
	// The replica's own refusal is passed to the client with no code from the gateway.
	if i == len(r.Attempts)-1 && s.failure == "" && r.Error == "" && r.Status >= http.StatusBadRequest {
		s.failure = strconv.Itoa(r.Status)
	}
	return s
}

func (s *span) text(key, value string) {
	if value != "" {
		s.attributes = append(s.attributes, attribute.String(key, clean(value)))
	}
}

func (s *span) count(key string, value int) {
	if value > 0 {
		s.attributes = append(s.attributes, attribute.Int(key, value))
	}
}

func (s *span) seconds(key string, value time.Duration) {
	if value > 0 {
		s.attributes = append(s.attributes, attribute.Float64(key, value.Seconds()))
	}
}

const maxTextBytes = 256

// clean returns a short, valid copy. One string that is not UTF-8 would make protobuf refuse its whole batch.
func clean(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], "?"))
}
