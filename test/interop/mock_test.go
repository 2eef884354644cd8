//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	chatPath = "/v1/chat/completions"
	// vllm-router has every engine tokenize each prompt here. Without it, it routes by load alone.
	renderPath    = chatPath + "/render"
	bytesPerToken = 4

	mockEnvelope = `"id":"chatcmpl-8f14e45fceea167a5a36dedd4bea2543","created":1767225600,"model":"` + model + `"`
	mockUsage    = `"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`
	mockReply    = `{` + mockEnvelope + `,"object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant",` +
		`"content":"Tea left Oslo on Monday, and wool left Naples."},"logprobs":null,"finish_reason":"stop"}],` + mockUsage + `}`
	mockEvent      = `data: {` + mockEnvelope + `,"object":"chat.completion.chunk","choices":[%s]%s}` + "\n\n"
	mockStreamHead = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
	endOfStream    = "data: [DONE]\n\n"
)

var tokenEvent = fmt.Sprintf(mockEvent, `{"index":0,"delta":{"content":" crates"},"logprobs":null,"finish_reason":null}`, "")

// A mockFleet answers at once, as vLLM would. It writes HTTP by hand, so that one core can outrun a proxy.
type mockFleet struct {
	engines []*server
	pace    atomic.Pointer[pace]
}

// A pace says how streams go on after their first token.
type pace struct {
	gap     time.Duration
	flowing chan struct{} // closed to start the further tokens
	ended   chan struct{}
}

type mockEngine struct {
	fleet           *mockFleet
	running, tokens atomic.Int64
}

func startMocks(t *testing.T, count int) *mockFleet {
	fleet := &mockFleet{}
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		fleet.engines = append(fleet.engines, &server{name: "mock", addr: listener.Addr().String()})
		go (&mockEngine{fleet: fleet}).accept(listener)
	}
	return fleet
}

func (m *mockEngine) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			for reader := bufio.NewReader(conn); m.answerNext(conn, reader) == nil; {
			}
			_ = conn.Close()
		}()
	}
}

func (m *mockEngine) answerNext(conn net.Conn, reader *bufio.Reader) error {
	request := fasthttp.AcquireRequest()
	if err := request.Read(reader); err != nil {
		return err
	}
	status, reply, prompt := "200 OK", []byte(nil), len(request.Body())/bytesPerToken
	switch string(request.RequestURI()) {
	case chatPath:
		// Routers that reorder the keys leave this one near an end, and a full search would slow the mock.
		if body := request.Body(); asksForStream(body[:min(len(body), 512)]) || asksForStream(body[max(len(body)-512, 0):]) {
			fasthttp.ReleaseRequest(request)
			return m.stream(conn, prompt)
		}
		const output = 12
		m.tokens.Add(output)
		reply = fmt.Appendf(nil, mockReply, prompt, output, prompt+output)
	case renderPath:
		reply = render(request.Body())
	case "/health":
	case "/v1/models":
		reply = fmt.Appendf(nil, `{"object":"list","data":[{"id":%q,"object":"model","owned_by":"vllm"}]}`, model)
	case "/metrics":
		reply = fmt.Appendf(nil, "vllm:num_requests_running %d\nvllm:num_requests_waiting 0\n"+
			"vllm:kv_cache_usage_perc 0.1\nvllm:generation_tokens_total %d\n", m.running.Load(), m.tokens.Load())
	default:
		status = "404 Not Found"
	}
	fasthttp.ReleaseRequest(request)
	_, err := fmt.Fprintf(conn, "HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", status, len(reply), reply)
	return err
}

func asksForStream(text []byte) bool { return bytes.Contains(text, []byte(`"stream":true`)) }

func (m *mockEngine) stream(conn net.Conn, prompt int) error {
	m.running.Add(1)
	defer m.running.Add(-1)
	pace, token := m.fleet.pace.Load(), []byte(httpChunk(tokenEvent))
	_, err := conn.Write(append([]byte(mockStreamHead), token...))
	m.tokens.Add(1)
	output := 1
	if err == nil && pace.flows() {
		next := time.NewTicker(1 + rand.N(pace.gap)) // so that streams are out of step
		defer next.Stop()
		for ; err == nil && pace.reaches(next.C); output++ {
			if output == 1 {
				next.Reset(pace.gap)
			}
			_, err = conn.Write(token)
			m.tokens.Add(1)
		}
	}
	if err != nil {
		return err
	}
	end := strings.Join([]string{
		fmt.Sprintf(mockEvent, `{"index":0,"delta":{},"finish_reason":"stop"}`, ""),
		fmt.Sprintf(mockEvent, "", fmt.Sprintf(","+mockUsage, prompt, output, prompt+output)),
		endOfStream,
	}, "")
	_, err = conn.Write([]byte(httpChunk(end) + httpChunk("")))
	return err
}

func (p *pace) flows() bool {
	select {
	case <-p.flowing:
		return true
	case <-p.ended:
		return false
	}
}

func (p *pace) reaches(next <-chan time.Time) bool {
	select {
	case <-next:
		return true
	case <-p.ended:
		return false
	}
}

func httpChunk(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }

// render stands in for a tokenizer: two requests share token ids as far as they share messages.
func render(body []byte) []byte {
	const vocabulary = 100_003
	_, text, _ := bytes.Cut(body, []byte(`"messages"`))
	reply := append(make([]byte, 0, 2*len(body)), `{"token_ids":[1`...)
	for ; len(text) >= bytesPerToken; text = text[bytesPerToken:] {
		reply = strconv.AppendUint(append(reply, ','), uint64(binary.LittleEndian.Uint32(text)%vocabulary), 10)
	}
	return append(reply, "]}"...)
}
