package proxy

import "github.com/headway-gateway/headway/internal/tracing"

func (x *exchange) beginTrace() {
	if tracer := x.Tracer(); tracer != nil {
		x.trace = tracer.Begin(x.header.get("Traceparent"), x.header.get("Tracestate"))
		x.record.TraceID = x.trace.ID()
	}
}

// replacesTraceField reports whether the gateway's own trace takes the place of a client's field.
func (x *exchange) replacesTraceField(f field) bool {
	return x.trace != nil && (f.Is("Traceparent") || f.Is("Tracestate") && x.trace.Restarted())
}

func (x *exchange) endTrace() {
	if x.trace == nil {
		return
	}
	r := &x.record
	request := tracing.Request{
		ID: r.ID, Route: r.Route, Method: x.method, Path: x.path(), Model: r.Model, Tenant: r.Tenant, Error: r.Error, Status: r.Status,
		MaxTokens: x.ticket.MaxTokens, PromptTokens: r.Usage.PromptTokens, CachedTokens: r.Usage.CachedTokens, OutputTokens: r.Usage.OutputTokens,
		Stream: r.Stream, Arrived: r.Arrived, TTFT: r.TTFT, Predicted: r.Predicted, Duration: r.Duration,
	}
	for _, a := range r.Attempts {
		request.Attempts = append(request.Attempts, tracing.Attempt{
			Replica: a.Replica, Engine: a.Engine, Model: a.Model, Error: a.Error, Queued: a.Queued, Sent: a.Sent, Duration: a.Duration,
		})
	}
	unserved := r.Queued
	for _, a := range r.Attempts {
		unserved -= a.Queued
	}
	if unserved > 0 { // a last wait that led to no replica
		request.Attempts = append(request.Attempts, tracing.Attempt{Queued: unserved, Sent: r.Arrived.Add(r.Duration), Error: r.Error})
	}
	x.trace.End(request)
}
