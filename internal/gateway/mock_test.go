package gateway_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	roleEvent   = `data: {"choices":[{"delta":{"role":"assistant","content":""},"finish_reason":null}]}` + "\n\n"
	finishEvent = `data: {"choices":[{"delta":{},"finish_reason":"stop"}]}` + "\n\n"
	usageEvent  = `data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":4}}}` + "\n\n"
	doneEvent   = "data: [DONE]\n\n"
	chatReply   = `{"choices":[{"message":{"content":"hi"},"finish_reason":"stop"}]}`
)

func tokenEvent(text string) string {
	return `data: {"choices":[{"delta":{"content":"` + text + `"},"finish_reason":null}]}` + "\n\n"
}

// A call is one request that reached a mock.
type call struct {
	*http.Request
	w    http.ResponseWriter
	body string
}

func (c call) streamed() bool { return strings.Contains(c.body, `"stream":true`) }

func (c call) events(events ...string) {
	c.w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		_, _ = io.WriteString(c.w, event)
		c.w.(http.Flusher).Flush()
	}
}

func (c call) json(status int, body string) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_, _ = io.WriteString(c.w, body)
}

func (c call) answer() {
	if c.streamed() {
		c.events(roleEvent, tokenEvent("hi"), finishEvent, doneEvent)
	} else {
		c.json(http.StatusOK, chatReply)
	}
}

// until blocks for the event, and reports false if the gateway hung up first.
func (c call) until(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-c.Context().Done():
		return false
	}
}

// work stands for the time that an engine computes.
func (c call) work(d time.Duration) {
	select {
	case <-time.After(d):
	case <-c.Context().Done():
	}
}

func (c call) die(reset bool) {
	conn, _, _ := c.w.(http.Hijacker).Hijack()
	if reset {
		_ = conn.(*net.TCPConn).SetLinger(0)
	}
	_ = conn.Close()
}

// A mock is a scripted backend. Unless told otherwise it is a plain OpenAI server with the model "m".
type mock struct {
	*httptest.Server
	prefix, key string

	mu     sync.Mutex
	pages  map[string]string
	script func(call)
	calls  []call
}

func unstartedMock(t *testing.T, script func(call)) *mock {
	m := &mock{script: script, pages: map[string]string{"/health": "ok"}}
	m.lists(`{"id":"m"}`)
	m.Server = httptest.NewUnstartedServer(m)
	t.Cleanup(m.kill)
	return m
}

func newMock(t *testing.T, script func(call)) *mock {
	m := unstartedMock(t, script)
	m.Start()
	return m
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c := call{r, w, string(body)}
	path, inside := strings.CutPrefix(r.URL.Path, m.prefix)
	m.mu.Lock()
	page, script, isProbe := m.pages[path], m.script, r.Method == http.MethodGet && r.UserAgent() == "headway"
	if r.UserAgent() != "headway" {
		m.calls = append(m.calls, c)
	}
	m.mu.Unlock()
	switch {
	case m.key != "" && r.Header.Get("Authorization") != "Bearer "+m.key:
		c.json(http.StatusUnauthorized, `{"error":{"message":"wrong key"}}`)
	case !inside || isProbe && page == "":
		http.NotFound(w, r)
	case isProbe:
		_, _ = io.WriteString(w, page)
	default:
		script(c)
	}
}

func (m *mock) name() string { return m.Listener.Addr().String() + m.prefix }

func (m *mock) kill() {
	_ = m.Listener.Close()
	m.CloseClientConnections()
	m.Close()
}

func (m *mock) serves(path, page string) *mock {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pages[path] = page
	return m
}

func (m *mock) lists(models ...string) *mock {
	return m.serves("/v1/models", `{"data":[`+strings.Join(models, ",")+`]}`)
}

func (m *mock) asVLLM(metrics string) *mock {
	return m.lists(`{"id":"m","owned_by":"vllm"}`).serves("/metrics", metrics)
}

// withSlots makes it a llama.cpp, which gets no more requests at once than it has slots.
func (m *mock) withSlots(slots int) *mock {
	return m.lists(`{"id":"m","owned_by":"llamacpp"}`).serves("/props", fmt.Sprintf(`{"total_slots":%d}`, slots))
}

func (m *mock) does(script func(call)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.script = script
}

func (m *mock) count() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.calls)
}

func (m *mock) last() call {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls[len(m.calls)-1]
}

// heldUntil sends a token, and the rest of the answer once released.
func heldUntil(release <-chan struct{}) func(call) {
	return func(c call) {
		if c.streamed() {
			c.events(tokenEvent("held"))
		}
		if c.until(release) {
			c.answer()
		}
	}
}

func chat(text string) string {
	quoted, _ := json.Marshal(text)
	return `{"model":"m","messages":[{"role":"user","content":` + string(quoted) + `}]}`
}

func streamed(body string) string { return `{"stream":true,` + body[1:] }
