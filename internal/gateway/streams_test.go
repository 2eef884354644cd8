package gateway_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/headway-gateway/headway/internal/fleet"
)

// A feed is a streamed reply, read an event at a time.
type feed struct {
	*http.Response
	lines  *bufio.Reader
	hangUp func()
}

func (g *running) stream(body string, header ...string) feed {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), patience)
	g.t.Cleanup(cancel)
	response, err := g.open(ctx, http.MethodPost, chatPath, streamed(body), header...)
	if err != nil {
		g.t.Fatal(err)
	}
	return feed{response, bufio.NewReader(response.Body), cancel}
}

func (f feed) next() (event string) {
	for !strings.HasSuffix(event, "\n\n") {
		line, err := f.lines.ReadString('\n')
		if event += line; err != nil {
			break
		}
	}
	return event
}

func (f feed) rest() (string, error) {
	text, err := io.ReadAll(f.lines)
	return string(text), err
}

func TestEachEventGoesOutBeforeTheNextIsSent(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		received := make(chan struct{})
		f := start(over(newMock(t, func(c call) {
			for i := range 10 {
				c.events(tokenEvent(fmt.Sprint(i)))
				c.until(received)
			}
			c.events(finishEvent, doneEvent)
		}))).stream(chat("hi")) // Go's client accepts gzip
		for i := range 10 {
			if got := f.next(); got != tokenEvent(fmt.Sprint(i)) {
				t.Fatalf("event %d is %q", i, got)
			}
			received <- struct{}{}
		}
		if rest, err := f.rest(); rest != finishEvent+doneEvent || err != nil {
			t.Errorf("the rest is %q (%v)", rest, err)
		}
		if h := f.Header; h.Get("X-Accel-Buffering") != "no" || f.ContentLength != -1 || h.Get("X-Headway-Predicted-Ttft-Ms") == "" {
			t.Errorf("the header is %v", h)
		}
	})
}

func TestAConnectionServesOnAfterAStream(t *testing.T) {
	t.Parallel()
	g := over(newMock(t, call.answer)).start(t)
	stream, plain := streamed(chat("hi")), chat("hi")
	w := g.dial().send(head(len(stream), "") + stream + head(len(plain), "") + plain + head(len(stream), "") + stream)
	events := roleEvent + tokenEvent("hi") + finishEvent + doneEvent
	for _, want := range []string{events, chatReply, events} {
		if r := w.reply(); r.body != want || r.err != nil {
			t.Fatalf("got %+v", r)
		}
	}
	if r := w.send(strings.Replace(head(len(stream), ""), "1.1", "1.0", 1) + stream).reply(); r.body != events || r.err != nil {
		t.Errorf("over HTTP/1.0, got %+v", r)
	}
}

func TestStreamsPassUnchangedButForUsageThatOnlyWeAskedFor(t *testing.T) {
	t.Parallel()
	reasoning := `data: {"choices":[{"delta":{"reasoning_content":"hm","novel":1}}]}` + "\n\n"
	before := roleEvent + reasoning + tokenEvent("hi") + finishEvent
	for name, vary := range map[string]*strings.Replacer{
		"plain": strings.NewReplacer(), "CRLF": strings.NewReplacer("\n", "\r\n"), "no space": strings.NewReplacer("data: ", "data:"),
		"comments": strings.NewReplacer(`data: {"choices":[{`, ": note\n\n"+`data: {"choices":[{`),
	} {
		for _, byteWise := range []bool{false, true} {
			a := newMock(t, func(c call) {
				if text := vary.Replace(before + usageEvent + doneEvent); byteWise {
					c.events(strings.Split(text, "")...)
				} else {
					c.events(text)
				}
			})
			g := over(a).start(t)
			r := g.ok(streamed(chat("hi")))
			if r.body != vary.Replace(before+doneEvent) || !strings.Contains(a.last().body, `"stream_options":{"include_usage":true}`) {
				t.Errorf("%s: sent %s, got %q", name, a.last().body, r.body)
			}
			if line := g.logged(r); line.PromptTokens != 9 || line.CachedTokens != 4 || line.OutputTokens != 2 || line.TTFTMs == 0 {
				t.Errorf("%s: logged %+v", name, line)
			}
			if r := g.ok(`{"model":"m","stream":true,"stream_options":{"include_usage":true}}`); r.body != vary.Replace(before+usageEvent+doneEvent) {
				t.Errorf("%s: with usage asked for, got %q", name, r.body)
			}
		}
	}
}

func TestAClientThatLeavesCancelsTheBackendInEveryPhase(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		arrived, cancelled := make(chan struct{}), make(chan struct{})
		script := func(c call) {
			if strings.Contains(c.body, "midway") {
				c.events(tokenEvent("hi"))
			}
			arrived <- struct{}{}
			<-c.Context().Done()
			cancelled <- struct{}{}
		}
		a, b := newMock(t, script), newMock(t, script)
		g := start(over(a, b))
		for range 4 {
			for _, body := range []string{chat("not streamed"), streamed(chat("silent prefill")), streamed(chat("midway"))} {
				_, hangUp := g.background(body)
				await(t, "the request arrives", arrived)
				hangUp()
				await(t, "the backend sees the close", cancelled)
			}
		}
		g.awaitMetric(12, "requests_total", "client_gone")
		if a.count()+b.count() != 12 || g.status(a).State != fleet.Ready || g.status(b).State != fleet.Ready {
			t.Errorf("%d attempts for 12 requests; states %s and %s", a.count()+b.count(), g.status(a).State, g.status(b).State)
		}
	})
}

func TestARequestThatLeavesTheQueueIsNeverSent(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		release := make(chan struct{})
		a := newMock(t, heldUntil(release)).withSlots(1)
		g := start(over(a))
		first := g.stream(chat("runs"))
		_, hangUp := g.background(streamed(chat("leaves")))
		g.awaitMetric(1, "queued_requests")
		hangUp()
		g.awaitMetric(0, "queued_requests")
		close(release)
		_, _ = first.rest()
		if g.ok(chat("next")); a.count() != 2 {
			t.Errorf("the backend got %d requests, want 2", a.count())
		}
	})
}

func TestAbortedStreamsNeverMixWithOthers(t *testing.T) {
	t.Parallel()
	const events = 10
	g := over(newMock(t, func(c call) {
		for i := range events {
			if i == events/2 && c.Header.Get("X-Fail") != "" {
				// The gateway stops reading here while its client is still there, with more on the way.
				c.events(`data: {"error":"boom"}` + "\n\n")
			}
			if i == events/2 {
				c.work(10 * time.Millisecond)
			}
			c.events(tokenEvent(c.Header.Get("X-Tag")))
		}
		c.events(finishEvent, doneEvent)
	})).start(t)
	many(20, func(worker int) {
		for i := range 25 {
			tag := fmt.Sprint(worker, "-", i)
			if (worker+i)%2 == 0 {
				if r := g.ok(streamed(chat("hi")), "X-Tag", tag); r.body != strings.Repeat(tokenEvent(tag), events)+finishEvent+doneEvent {
					t.Errorf("%s got %q", tag, r.body)
				}
			} else if i%4 < 2 {
				g.post(streamed(chat("hi")), "X-Tag", tag, "X-Fail", "1")
			} else if response, err := g.open(t.Context(), http.MethodPost, chatPath, streamed(chat("hi")), "X-Tag", tag); err == nil {
				_ = response.Body.Close()
			}
		}
	})()
	if failed := g.metric("failed_attempts_total"); failed > 0 {
		t.Errorf("%v attempts met a connection in a bad state", failed)
	}
}

func TestABodyThatEndsByClosingIsWholeOnlyIfItsContentIs(t *testing.T) {
	t.Parallel()
	closing := func(contentType, body string) func(call) {
		return func(c call) {
			conn, _, _ := c.w.(http.Hijacker).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\nContent-Type: "+contentType+"\r\n\r\n"+body)
			_ = conn.Close()
		}
	}
	a := newMock(t, nil)
	g := over(a).start(t)
	a.does(closing("application/json", chatReply))
	g.ok(chat("hi"))
	a.does(closing("text/event-stream", tokenEvent("hi")+finishEvent+doneEvent))
	g.ok(streamed(chat("hi")))
	a.does(closing("application/json", chatReply[:30]))
	wantError(t, g.post(chat("hi")), http.StatusBadGateway, "replica_failed", "breaks off")
	a.does(closing("text/event-stream", tokenEvent("hi")+finishEvent))
	if r := g.post(streamed(chat("hi"))); r.err == nil {
		t.Errorf("a stream with no marked end passed for whole: %+v", r)
	}
}

func TestAnErrorAfterAPingQuotesTheBackend(t *testing.T) {
	t.Parallel()
	pinged := make(chan struct{})
	g := over(newMock(t, func(c call) {
		c.until(pinged)
		c.json(http.StatusBadRequest, `{"error":{"message":"private words"}}`)
	})).with(func(s *setup) { s.Timeouts.Ping = time.Millisecond }).start(t)
	f := g.stream(chat("hi"))
	close(pinged)
	rest, err := f.rest()
	eventually(t, "it is logged", func() bool { return strings.Contains(g.log.String(), "replica_refused") })
	if err == nil || !strings.Contains(rest, "private words") || strings.Contains(g.log.String(), "private") {
		t.Errorf("got %q (%v), and logged %s", rest, err, g.log.String())
	}
}

func TestACutStreamNeverLooksComplete(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		failure := `data: {"error":{"message":"engine died"}}` + "\n\n"
		for name, end := range map[string]func(call){
			"reset":           func(c call) { c.die(true) },
			"close":           func(c call) { c.die(false) },
			"inside an event": func(c call) { c.events(finishEvent[:25]); c.die(false) },
			"a clean end":     func(call) {},
			"error and DONE":  func(c call) { c.events(failure + doneEvent) },
		} {
			received := make(chan struct{})
			script := func(c call) {
				c.events(tokenEvent("1") + tokenEvent("2") + tokenEvent("3"))
				c.until(received)
				end(c)
			}
			a, b := newMock(t, script), newMock(t, script)
			f := start(over(a, b)).stream(chat("hi"))
			got := f.next() + f.next() + f.next()
			close(received)
			rest, err := f.rest()
			if err == nil || !strings.HasPrefix(rest, `data: {"error":{"message":`) || strings.Count(rest, "data:") != 1 {
				t.Errorf("%s: after %q came %q and the error %v", name, got, rest, err)
			}
			if a.count()+b.count() != 1 {
				t.Errorf("%s: the request was replayed", name)
			}
		}
	})
}

func TestPingsBridgeASilentPrefill(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		release := make(chan struct{})
		dies := newMock(t, func(c call) {
			c.events(roleEvent)
			c.until(release)
			c.die(true)
		})
		g := start(over(dies, newMock(t, call.answer)).with(inTurn).with(func(s *setup) { s.Timeouts.Ping = 20 * time.Millisecond }))
		f := g.stream(chat("hi"))
		if got := f.next() + f.next(); got != ": ping\n\n: ping\n\n" {
			t.Fatalf("got %q", got)
		}
		close(release) // pings or not, no token has gone out, so the request can move
		if rest, err := f.rest(); strings.ReplaceAll(rest, ": ping\n\n", "") != roleEvent+tokenEvent("hi")+finishEvent+doneEvent || err != nil {
			t.Errorf("then %q (%v)", rest, err)
		}
	})
}

func TestABackendsOwnPingsAreRelayedDuringPrefill(t *testing.T) {
	t.Parallel()
	heard := make(chan struct{})
	f := over(newMock(t, func(c call) {
		for ticks := time.Tick(100 * time.Millisecond); c.Context().Err() == nil; {
			select {
			case <-ticks:
				c.events(": wait\n\n")
			case <-heard:
				c.answer()
				return
			}
		}
	})).start(t).stream(chat("hi"))
	got := f.next()
	close(heard)
	if rest, err := f.rest(); got != ": wait\n\n" || !strings.HasSuffix(rest, doneEvent) || err != nil {
		t.Errorf("got %q, then %q (%v)", got, rest, err)
	}
}

func TestTimeoutsAreApartAndNoneCutsAStreamThatProgresses(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		const limit = time.Second
		a := newMock(t, func(c call) {
			switch {
			case strings.Contains(c.body, "steady"):
				for range 50 {
					c.events(tokenEvent("x"))
					c.work(limit / 20)
				}
				c.events(finishEvent, doneEvent)
				return
			case strings.Contains(c.body, "stalls"):
				c.events(tokenEvent("x"))
			}
			<-c.Context().Done()
		})
		g := start(over(a).with(func(s *setup) {
			x := &s.Timeouts
			x.Read, x.Write, x.Queue, x.Connect, x.FirstToken, x.TokenGap, x.Response = limit, limit, limit, limit, limit, limit, limit
		}))
		steady, _ := g.background(streamed(chat("steady")))
		silent, _ := g.background(streamed(chat("silent")))
		whole, _ := g.background(chat("silent"))
		if r := g.post(streamed(chat("stalls"))); r.err == nil || !strings.Contains(r.body, "timeouts.tokenGap") {
			t.Errorf("a stalled stream gave %+v", r)
		}
		wantError(t, <-silent, http.StatusGatewayTimeout, "replica_timeout", "timeouts.firstToken")
		wantError(t, <-whole, http.StatusGatewayTimeout, "replica_timeout", "timeouts.response")
		if r := <-steady; r.err != nil || !strings.HasSuffix(r.body, doneEvent) {
			t.Errorf("a steady stream gave %+v", r)
		}
	})
}
