package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/bench/internal/simengine"
)

// traceFile has a request at each of the times, in milliseconds. No two share a prefix.
func traceFile(t *testing.T, times ...int) string {
	var text []byte
	for i, at := range times {
		text = fmt.Appendf(text, `{"version":1,"timestamp":%d,"input_length":512,"output_length":2,"hash_ids":[%d]}`+"\n", at, i)
	}
	path := filepath.Join(t.TempDir(), "mine.jsonl")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const aDay = 86_400_000

func replayed(ctx context.Context, t *testing.T, options RoutingOptions) (report replayReport) {
	t.Helper()
	var out bytes.Buffer
	options.Load, options.JSON = 1, true
	if err := Routing(ctx, &out, options); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(out.Bytes(), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

func TestASecondReplayFindsNothingCachedByTheFirst(t *testing.T) {
	engine, err := simengine.Serve(simengine.Spec{Timing: simengine.Linear, Slowdown: 0.1}, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	options := RoutingOptions{Traces: []string{traceFile(t, 0, 1)}, URL: engine.URL, Model: simengine.Model}
	for run := range 2 {
		if s := replayed(t.Context(), t, options).Measured; s.Requests != 2 || s.CacheHits != 0 {
			t.Errorf("run %d gave %+v", run, s)
		}
	}
}

func TestNeitherRowHasATTFTThatNoClientSaw(t *testing.T) {
	report := replayed(t.Context(), t, RoutingOptions{Traces: []string{traceFile(t, 0, 1)}, Fleet: Fleet{Replicas: 1}, Unstreamed: true})
	if report.Simulated.Mean != 0 || report.Measured.Mean != 0 || strings.Contains(report.String(), "0.000") {
		t.Errorf("the report is\n%s", report)
	}
}

type onWrite func()

func (f onWrite) Write(text []byte) (int, error) {
	f()
	return len(text), nil
}

func TestAnInterruptedReplayReportsWhatHadEnded(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	report := replayed(ctx, t, RoutingOptions{Traces: []string{traceFile(t, 0, 1000*aDay)}, Fleet: Fleet{Replicas: 1}, Progress: onWrite(interrupt)})
	if report.Measured.Requests != 1 || report.Simulated != nil || !strings.Contains(report.String(), "Interrupted") {
		t.Errorf("the report is\n%s", report)
	}
}

func TestAReplayThatCannotWorkStopsEarlyAndSaysWhy(t *testing.T) {
	for want, reply := range map[string]struct {
		status     int
		body       string
		unstreamed bool
	}{
		"wrong key":     {http.StatusUnauthorized, "wrong key", false},
		"out of memory": {http.StatusOK, `data: {"error":{"message":"out of memory"}}` + "\n\n", false},
		"Please log in": {http.StatusOK, "<p>Please log in", true},
		"no such model": {http.StatusOK, `{"error":{"message":"no such model"}}`, true},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(reply.status)
			_, _ = io.WriteString(w, reply.body)
		}))
		options := RoutingOptions{Traces: []string{traceFile(t, append(make([]int, 10), aDay)...)}, Load: 1, URL: server.URL, Model: "m", Unstreamed: reply.unstreamed}
		if err := Routing(t.Context(), io.Discard, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		server.Close()
	}
}
