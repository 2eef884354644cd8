//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const podModel = "chat"

// The pods of muteApp are ready, and never answer.
const muteApp = "mute"

// A podEngine answers on each of a pod's ports as vLLM would, at any path, and says who it is.
type podEngine struct {
	pod    *pod
	server http.Server
	// A stream waits after its first token until something is sent on proceed.
	proceed      chan struct{}
	open, served atomic.Int64
	lastRequest  atomic.Pointer[time.Time]
}

// An origin is what a podEngine says of itself and of a request.
type origin struct{ App, Pod, Address, Protocol, Path string }

func newPodEngine(p *pod) *podEngine {
	e := &podEngine{pod: p, proceed: make(chan struct{}, 1)}
	e.server.Handler, e.server.Protocols = e, &http.Protocols{}
	e.server.Protocols.SetHTTP1(true)
	e.server.Protocols.SetUnencryptedHTTP2(true)
	return e
}

func (p *pod) engine() *podEngine { return p.workload.(*podEngine) }

func (e *podEngine) start() error {
	for _, port := range e.pod.Spec.Containers[0].Ports {
		listener, err := net.Listen("tcp", e.pod.address(fmt.Sprint(port.ContainerPort)))
		if err != nil {
			return err
		}
		go func() { _ = e.server.Serve(listener) }()
	}
	return nil
}

func (e *podEngine) probe() bool { return true }

func (e *podEngine) log() string { return "" }

// stop serves on for a second, and then until nothing is open, in place of a preStop hook's longer sleep.
// A pod without ports stops at once.
func (e *podEngine) stop(ctx context.Context) {
	serves := len(e.pod.Spec.Containers[0].Ports) > 0
	for began := time.Now(); serves && ctx.Err() == nil && (time.Since(began) < time.Second || e.open.Load() > 0); {
		time.Sleep(pollInterval)
	}
	_ = e.server.Close()
}

func (e *podEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if e.pod.Labels["app"] == muteApp {
		e.open.Add(1)
		defer e.open.Add(-1)
		<-r.Context().Done()
		return
	}
	switch r.URL.Path {
	case "/health":
	case "/v1/models":
		name, args := podModel, e.pod.Spec.Containers[0].Args
		if i := slices.Index(args, "--served-model-name"); i >= 0 {
			name = args[i+1]
		}
		_, _ = fmt.Fprintf(w, `{"data":[{"id":%q,"owned_by":"vllm"}]}`, name)
	case "/metrics":
		_, _ = fmt.Fprintf(w, "vllm:num_requests_running %d\nvllm:num_requests_waiting 0\nvllm:generation_tokens_total %d\n", e.open.Load(), e.served.Load())
	default:
		e.answer(w, r)
	}
}

func (e *podEngine) answer(w http.ResponseWriter, r *http.Request) {
	e.lastRequest.Store(new(time.Now()))
	e.served.Add(1)
	e.open.Add(1)
	defer e.open.Add(-1)
	local := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	who, _ := json.Marshal(origin{e.pod.Labels["app"], e.pod.Name, local.String(), r.Proto, r.URL.Path})
	if body, _ := io.ReadAll(r.Body); !asksForStream(body) {
		_, _ = fmt.Fprintf(w, `{"origin":%s,`+mockReply[1:], who, 1, 1, 2)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(w, mockEvent, `{"index":0,"delta":{"content":"Tea"}}`, `,"origin":`+string(who))
	w.(http.Flusher).Flush()
	select {
	case <-e.proceed:
		_, _ = fmt.Fprintf(w, mockEvent+endOfStream, `{"index":0,"delta":{},"finish_reason":"stop"}`, `,"origin":`+string(who))
	case <-r.Context().Done():
	}
}
