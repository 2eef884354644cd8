// Package telemetry turns finished requests and the fleet's state into metrics and logs.
// It is never given a prompt or a key.
package telemetry

import (
	"context"
	"log/slog"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/headway-gateway/headway/kvtier"
	"github.com/headway-gateway/headway/router"
)

// A Record is one finished request. Model and Route must come from a bounded set, as they become labels.
type Record struct {
	ID, Route, Model, Replica string
	Status                    int
	// Error is the code of the gateway's own error, if there was one, even after a status of 200.
	Error    string
	Stream   bool
	Attempts int
	// TTFT and Predicted count from the request's arrival. TTFT is zero unless a first token was seen.
	Queued, TTFT, Predicted, Duration time.Duration
	Usage                             router.Usage

	// For the trace. PromptBytes is zero unless one is being recorded and the request generates text.
	Arrived     time.Time
	PromptBytes int
	Prefix      kvtier.Prefix
}

// A Recorder is safe for concurrent use.
type Recorder struct {
	Registry *prometheus.Registry
	access   *slog.Logger
	tracer   *Tracer

	requests, retries, promptTokens, cachedTokens, outputTokens *prometheus.CounterVec
	ttft, tokenGap, duration, queued, predictionError           *prometheus.HistogramVec
}

// NewRecorder returns a recorder with a registry of its own. The access log and the tracer may be nil.
func NewRecorder(access *slog.Logger, tracer *Tracer) *Recorder {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets ...float64) *prometheus.HistogramVec {
		options := prometheus.HistogramOpts{Namespace: namespace, Name: name, Help: help, Buckets: buckets}
		return promauto.With(registry).NewHistogramVec(options, []string{"model"})
	}
	waits := []float64{0.001, 0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 40, 80}
	return &Recorder{
		Registry: registry, access: access, tracer: tracer,
		requests:        counter("requests_total", "Finished requests.", "route", "model", "replica", "status", "error"),
		retries:         counter("failed_attempts_total", "Attempts that a replica failed before the first token.", "replica", "cause"),
		promptTokens:    counter("prompt_tokens_total", "Prompt tokens, as engines report them.", "model", "replica"),
		cachedTokens:    counter("cached_tokens_total", "Prompt tokens that engines took from their cache.", "model", "replica"),
		outputTokens:    counter("output_tokens_total", "Generated tokens, as engines report them.", "model", "replica"),
		ttft:            histogram("ttft_seconds", "Time from a streamed request's arrival to its first token.", waits...),
		queued:          histogram("queue_wait_seconds", "Time that a request spent in the gateway's queue.", waits...),
		tokenGap:        histogram("token_gap_seconds", "Time between a stream's tokens.", 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2, 5),
		duration:        histogram("request_duration_seconds", "Time from a request's arrival to its end.", 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 40, 80, 160, 320),
		predictionError: histogram("ttft_prediction_error_ratio", "Gap between predicted and actual TTFT, as a share of the actual.", 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2),
	}
}

const namespace = "headway"

// Tracing reports whether records should carry what a trace needs.
func (r *Recorder) Tracing() bool { return r.tracer != nil }

// TokenGaps returns where a stream reports its gaps, so that a token costs no look-up.
func (r *Recorder) TokenGaps(model string) prometheus.Observer {
	return r.tokenGap.WithLabelValues(model)
}

// FirstToken records a TTFT. The prediction is judged on the last attempt alone, from when it was sent.
func (r *Recorder) FirstToken(model string, sinceArrival, sinceSent, predicted time.Duration) {
	r.ttft.WithLabelValues(model).Observe(sinceArrival.Seconds())
	r.predictionError.WithLabelValues(model).Observe(math.Abs(float64(predicted-sinceSent)) / float64(max(sinceSent, 1)))
}

// FailedAttempt counts an attempt that came to nothing.
func (r *Recorder) FailedAttempt(replica, cause string) {
	r.retries.WithLabelValues(replica, cause).Inc()
}

// Finish records a request.
func (r *Recorder) Finish(record *Record) {
	r.requests.WithLabelValues(record.Route, record.Model, record.Replica, statusLabel(record.Status), record.Error).Inc()
	if record.Attempts > 0 {
		r.queued.WithLabelValues(record.Model).Observe(record.Queued.Seconds())
		r.duration.WithLabelValues(record.Model).Observe(record.Duration.Seconds())
	}
	if usage := record.Usage; usage.PromptTokens > 0 {
		r.promptTokens.WithLabelValues(record.Model, record.Replica).Add(float64(usage.PromptTokens))
		r.cachedTokens.WithLabelValues(record.Model, record.Replica).Add(float64(usage.CachedTokens))
		r.outputTokens.WithLabelValues(record.Model, record.Replica).Add(float64(usage.OutputTokens))
	}
	if r.access != nil {
		r.logAccess(record)
	}
	if record.PromptBytes > 0 && record.Status == http.StatusOK && record.Error == "" {
		r.tracer.record(record)
	}
}

func statusLabel(status int) string {
	if status == http.StatusOK {
		return "200" // without an allocation
	}
	return strconv.Itoa(status)
}

func (r *Recorder) logAccess(record *Record) {
	ms := func(key string, d time.Duration) slog.Attr { return slog.Float64(key, float64(d.Microseconds())/1000) }
	r.access.LogAttrs(context.Background(), slog.LevelInfo, "request",
		slog.String("id", record.ID), slog.String("route", record.Route), slog.String("model", record.Model),
		slog.String("replica", record.Replica), slog.Int("status", record.Status), slog.String("error", record.Error),
		slog.Bool("stream", record.Stream), slog.Int("attempts", record.Attempts),
		ms("queuedMs", record.Queued), ms("predictedTtftMs", record.Predicted), ms("ttftMs", record.TTFT), ms("durationMs", record.Duration),
		slog.Int("promptTokens", record.Usage.PromptTokens), slog.Int("cachedTokens", record.Usage.CachedTokens),
		slog.Int("outputTokens", record.Usage.OutputTokens),
	)
}

// ForgetReplica drops the series of a replica that has left, so that churn does not grow them without end.
func (r *Recorder) ForgetReplica(name string) { r.forget(prometheus.Labels{"replica": name}) }

// ForgetModel does the same for a model or an adapter.
func (r *Recorder) ForgetModel(name string) {
	r.forget(prometheus.Labels{"model": name})
	if r.tracer != nil {
		r.tracer.forget(name)
	}
}

func (r *Recorder) forget(labels prometheus.Labels) {
	for _, series := range []interface{ DeletePartialMatch(prometheus.Labels) int }{
		r.requests, r.retries, r.promptTokens, r.cachedTokens, r.outputTokens, r.ttft, r.tokenGap, r.duration, r.queued, r.predictionError,
	} {
		series.DeletePartialMatch(labels)
	}
}
