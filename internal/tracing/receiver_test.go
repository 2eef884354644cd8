package tracing

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A receiver is an OTLP/HTTP collector on loopback. Read it after the tracer is closed.
type receiver struct {
	url string

	mu       sync.Mutex
	path     string
	header   http.Header
	resource map[string]any
	spans    []*otlp.Span
}

func newReceiver(t *testing.T) *receiver {
	r := &receiver{}
	r.url = serve(t, func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		var export collector.ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Error(err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.path, r.header = request.URL.Path, request.Header
		for _, resource := range export.ResourceSpans {
			r.resource = values(resource.Resource.Attributes)
			for _, scope := range resource.ScopeSpans {
				r.spans = append(r.spans, scope.Spans...)
			}
		}
	})
	return r
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func start(t *testing.T, options Options) *Tracer {
	t.Helper()
	tracer, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tracer.Close)
	return tracer
}

// exported returns the spans of one request, the server's first.
func exported(t *testing.T, request Request) []*otlp.Span {
	t.Helper()
	r := newReceiver(t)
	tracer := start(t, Options{Endpoint: r.url, SamplePercent: 100})
	tracer.Begin(nil, nil).End(request)
	tracer.Close()
	if len(r.spans) == 0 {
		t.Fatal("no span arrived")
	}
	return r.spans
}

func values(attributes []*common.KeyValue) map[string]any {
	all := map[string]any{}
	for _, a := range attributes {
		switch v := a.Value.Value.(type) {
		case *common.AnyValue_StringValue:
			all[a.Key] = v.StringValue
		case *common.AnyValue_IntValue:
			all[a.Key] = int(v.IntValue)
		case *common.AnyValue_DoubleValue:
			all[a.Key] = v.DoubleValue
		case *common.AnyValue_BoolValue:
			all[a.Key] = v.BoolValue
		default:
			all[a.Key] = fmt.Sprint(v)
		}
	}
	return all
}
