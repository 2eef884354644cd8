//go:build linux && !race

package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"
)

// The race detector empties pools at random, and other systems use the standard library's writes.
func TestRelayingAChunkAllocatesNothing(t *testing.T) {
	event := tokenEvent("hi")
	chunk := fmt.Appendf(nil, "%x\r\n%s\r\n", len(event), event)
	backend := make(chan io.WriteCloser)
	g := over(newMock(t, func(c call) {
		conn, _, _ := c.w.(http.Hijacker).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"+string(chunk))
		backend <- conn
	})).with(func(s *setup) { s.Health.Interval = time.Hour }).start(t)

	body := streamed(chat("hi"))
	client := g.dial().send(head(len(body), "") + body)
	engine := await(t, "the request arrives", backend)
	defer func() { _ = engine.Close() }()
	for line := ""; line != "\r\n"; {
		line, _ = client.replies.ReadString('\n')
	}
	got := make([]byte, len(chunk))
	allocs := testing.AllocsPerRun(1000, func() {
		_, _ = io.ReadFull(client.replies, got)
		_, _ = engine.Write(chunk)
	})
	if allocs != 0 || string(got) != string(chunk) {
		t.Errorf("%v allocations for each chunk; the last was %q", allocs, got)
	}
}
