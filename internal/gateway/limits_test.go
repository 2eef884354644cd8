package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headway-gateway/headway/internal/fleet"
	"github.com/headway-gateway/headway/internal/proxy"
)

// A wire is a raw HTTP/1.1 connection to the gateway.
type wire struct {
	net.Conn
	replies *bufio.Reader
}

func (g *running) dial() wire {
	g.t.Helper()
	conn, err := net.Dial("tcp", g.Addr)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return wire{conn, bufio.NewReader(conn)}
}

func (w wire) send(text string) wire {
	_, _ = io.WriteString(w, text)
	return w
}

func (w wire) reply() reply {
	response, err := http.ReadResponse(w.replies, nil)
	return read(response, err)
}

func head(length int, more string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n%s\r\n", chatPath, length, more)
}

func TestBadInputGetsAnErrorThatNamesTheCause(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		a := newMock(t, call.answer).lists(`{"id":"m"}`, `{"id":"other"}`)
		g := start(over(a))
		wantError(t, g.post(`{"model":"m",`), http.StatusBadRequest, "invalid_body", "ends where a key should be")
		wantError(t, g.post(`{"a":`+strings.Repeat("[", 100_000)), http.StatusBadRequest, "invalid_body", "nests deeper")
		wantError(t, g.post(`{"model":"nope"}`), http.StatusNotFound, "model_not_found", `"nope" does not exist. Available: m, other.`)
		wantError(t, g.post(`{}`), http.StatusBadRequest, "model_required", "Available")
		wantError(t, g.post(chat("hi"), "X-Big", strings.Repeat("a", 65<<10)), http.StatusRequestHeaderFieldsTooLarge, "headers_too_large", "64 KiB")
		if a.count() > 0 {
			t.Error("bad input reached the backend")
		}
		g.ok(chat("still serving"))
	})
}

func TestABrokenStringIsTheClientsFaultEvenIfTheEngineSays500(t *testing.T) {
	t.Parallel()
	fails := func(c call) { c.json(http.StatusInternalServerError, `{"error":{"message":"parse error"}}`) }
	a, b := newMock(t, fails), newMock(t, fails)
	g := over(a, b).start(t)
	for range 20 {
		wantError(t, g.post(`{"model":"m","prompt":"\x"}`), http.StatusBadRequest, "invalid_body", "escape")
	}
	if a.count()+b.count() != 20 || g.status(a).State != fleet.Ready || g.status(b).State != fleet.Ready {
		t.Errorf("%d attempts; states %s and %s", a.count()+b.count(), g.status(a).State, g.status(b).State)
	}
}

func TestImagesPassAndOneByteOverTheCapDoesNot(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		a := newMock(t, call.answer).lists(`{"id":"m","max_model_len":4096}`)
		g := start(over(a))
		image := `{"model":"m","messages":[{"content":[{"image_url":{"url":"data:image/png;base64,` + strings.Repeat("A", 12<<20) + `"}}]}]}`
		if g.ok(image); a.last().body != image {
			t.Error("the image was changed")
		}
		full := image + strings.Repeat(" ", 32<<20-len(image))
		g.ok(full)
		r := g.post(full + " ")
		wantError(t, r, http.StatusRequestEntityTooLarge, "body_too_large", "32 MiB")
		eventually(t, "the refusal is logged", func() bool { return strings.Contains(g.log.String(), "body_too_large") })
	})
}

func TestAChunkedBodyIsCappedToo(t *testing.T) {
	t.Parallel()
	g := over(newMock(t, call.answer)).with(func(s *setup) { s.Limits.Body = 1 << 10 }).start(t)
	chunked := func(body string) reply {
		return g.dial().send(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", chatPath, len(body), body)).reply()
	}
	if r := chunked(chat("hi")); r.body != chatReply {
		t.Errorf("got %+v", r)
	}
	wantError(t, chunked(chat(strings.Repeat("a", 1<<10))), http.StatusRequestEntityTooLarge, "body_too_large", "1 KiB")
}

func TestExpectContinueIsAnsweredHere(t *testing.T) {
	t.Parallel()
	a := newMock(t, call.answer)
	g := over(a).start(t)
	body := chat(strings.Repeat("a", 2<<20))
	w := g.dial().send(head(len(body), "Expect: 100-continue\r\n"))
	if r := w.reply(); r.status != http.StatusContinue {
		t.Fatalf("got %+v before the body was sent", r)
	}
	if r := w.send(body).reply(); r.status != http.StatusOK || a.last().Header.Get("Expect") != "" {
		t.Errorf("status %d; the backend got %v", r.status, a.last().Header)
	}
	wantError(t, w.send(head(33<<20, "Expect: 100-continue\r\n")).reply(), http.StatusRequestEntityTooLarge, "body_too_large", "32 MiB")
}

func TestLargeHeadersPassBothWays(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		big := strings.Repeat("a", 12<<10)
		a := newMock(t, func(c call) {
			c.w.Header().Set("X-Big", big)
			c.answer()
		})
		g := start(over(a))
		for _, body := range []string{chat("hi"), streamed(chat("hi"))} {
			if r := g.ok(body, "Authorization", "Bearer "+big); r.header.Get("X-Big") != big || a.last().Header.Get("Authorization") != "Bearer "+big {
				t.Error("a 12 KiB header was lost")
			}
		}
	})
}

func TestASlowSenderIsTimedOut(t *testing.T) {
	t.Parallel()
	g := over(newMock(t, call.answer)).with(func(s *setup) { s.Timeouts.Read = 200 * time.Millisecond }).start(t)
	for _, sent := range []string{"POST /v1/chat/completions HTTP/1.1\r\nHo", head(100, "") + "{", head(1<<20, "") + "{"} {
		wantError(t, g.dial().send(sent).reply(), http.StatusRequestTimeout, "request_timeout", "200ms")
	}
	wantError(t, g.dial().send("nonsense\r\n\r\n").reply(), http.StatusBadRequest, "invalid_http", "not valid HTTP")

	stalled, sender := io.Pipe()
	defer func() { _ = sender.Close() }()
	response, err := g.overHTTP2().client.Post("http://"+g.Addr+chatPath, "application/json", stalled)
	wantError(t, read(response, err), http.StatusRequestTimeout, "request_timeout", "200ms")
}

func TestBodyMemoryIsBoundedBeforeItIsAllocated(t *testing.T) {
	t.Parallel()
	g := over(newMock(t, call.answer)).with(func(s *setup) { s.Limits.Body, s.Limits.BodyMemory = 4<<20, 16<<20 }).start(t)
	var announced []wire
	for range 3 {
		announced = append(announced, g.dial().send(head(4<<20, "")))
	}
	g.awaitMetric(12<<20, "body_bytes")
	large := chat(strings.Repeat("a", 2<<20))
	wantError(t, g.post(large), http.StatusServiceUnavailable, "body_memory_full", "16 MiB")
	g.ok(chat("a small one still fits"))
	g.client.CloseIdleConnections()
	wantError(t, g.overHTTP2().post(large), http.StatusServiceUnavailable, "body_memory_full", "16 MiB")

	for _, w := range announced {
		_ = w.Close()
	}
	g.awaitMetric(0, "body_bytes")
	g.ok(large)
}

func TestAFullQueueRefusesAndALongWaitEnds(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	a := newMock(t, heldUntil(release)).withSlots(1)
	g := over(a).with(func(s *setup) { s.Limits.Queue, s.Timeouts.Queue = 1, 3*time.Second }).start(t)
	first, _ := g.background(chat("runs"))
	g.awaitMetric(1, "replica_in_flight_requests")
	second, _ := g.background(chat("waits"))
	g.awaitMetric(1, "queued_requests")

	r := g.post(chat("refused"))
	if wantError(t, r, http.StatusTooManyRequests, "queue_full", "limits.queue"); r.header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	wantError(t, await(t, "the wait ends", second), http.StatusServiceUnavailable, "queue_timeout", "3s")
	close(release)
	if r := await(t, "the first is answered", first); r.status != http.StatusOK {
		t.Errorf("got %+v", r)
	}
}

func TestAPanicFailsOneRequest(t *testing.T) {
	t.Parallel()
	var untilPanic atomic.Int32
	g := over(newMock(t, call.answer)).with(func(s *setup) {
		s.tune = func(o *proxy.Options) {
			table := o.Table
			o.Table = func() *fleet.Table {
				if untilPanic.Add(-1) == 0 {
					panic("boom")
				}
				return table()
			}
		}
	}).start(t)
	g.wantsErrors = true
	for _, lookups := range []int32{1, 2, 3, 4} { // before the lease, and with it
		untilPanic.Store(lookups)
		wantError(t, g.post(chat("hi")), http.StatusInternalServerError, "internal_error", "bug")
		g.ok(chat("hi"))
	}
}

func TestASlowReaderIsDroppedAndItsReplicaNotBlamed(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		gone := make(chan struct{})
		a := newMock(t, func(c call) {
			for event := tokenEvent(strings.Repeat("a", 64<<10)); c.Context().Err() == nil; {
				c.events(event)
			}
			close(gone)
		})
		g := start(over(a).with(func(s *setup) { s.Timeouts.Write, s.Health.FreezeAfter = 2*time.Second, 500*time.Millisecond }))
		g.stream(chat("hi"))
		if await(t, "the backend is released", gone); strings.Contains(g.log.String(), "frozen") {
			t.Errorf("logged %s", g.log.String())
		}
	})
}

func TestClientsBeyondTheLimitWaitTheirTurn(t *testing.T) {
	t.Parallel()
	g := over(newMock(t, call.answer)).with(func(s *setup) { s.Limits.Connections = 1 }).start(t)
	first := g.dial()
	g.awaitMetric(1, "client_connections")
	second := g.dial().send(head(len(chat("hi")), "") + chat("hi"))
	if g.metric("client_connections") != 1 || g.metric("requests_total") != 0 {
		t.Error("the second was taken")
	}
	if _ = first.Close(); second.reply().status != http.StatusOK {
		t.Error("the second was not served")
	}
}

func TestHeadersPassAsSentOrNotAtAll(t *testing.T) {
	t.Parallel()
	a := newMock(t, call.answer)
	g := over(a).start(t)
	body := chat("hi")
	wantError(t, g.dial().send(head(len(body), "X Y: 1\r\n")+body).reply(), http.StatusBadRequest, "invalid_http", "headers")
	g.dial().send(head(len(body), "Cookie: a=\"b c\"\r\nConnection: keep-alive\r\nconnection: x-hop\r\nX-Hop: 1\r\n") + body).reply()
	if h := a.last().Header; h.Get("Cookie") != `a="b c"` || h.Get("X-Hop") != "" {
		t.Errorf("the backend got %v", h)
	}
}
