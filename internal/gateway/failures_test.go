package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headway-gateway/headway/internal/fleet"
)

var faults = map[string]func(call){
	"500":                   func(c call) { c.json(http.StatusInternalServerError, `{"error":{"message":"boom"}}`) },
	"200 and an error body": func(c call) { c.json(http.StatusOK, `{"error":{"message":"boom"}}`) },
	"200 and an error":      func(c call) { c.events(roleEvent, `data: {"error":{"message":"boom"}}`+"\n\n", doneEvent) },
	"death after the role":  func(c call) { c.events(roleEvent); c.die(true) },
	"death before the head": func(c call) { c.die(false) },
}

func TestQuickFailuresAreRetriedUnseenAndEject(t *testing.T) {
	t.Parallel()
	for name, fault := range faults {
		good, bad := newMock(t, func(c call) { c.work(5 * time.Millisecond); c.answer() }), newMock(t, fault)
		g := over(bad, good).start(t)
		many(30, func(int) {
			for range 3 {
				if r := g.ok(streamed(chat("hi"))); r.body != roleEvent+tokenEvent("hi")+finishEvent+doneEvent || r.replica() != good.name() {
					t.Errorf("%s: got %q from %s", name, r.body, r.replica())
				}
			}
		})()
		g.awaitState(bad, fleet.Ejected)
		tried := bad.count()
		if g.ok(streamed(chat("hi"))); bad.count() != tried || g.status(bad).PredictionError != nil {
			t.Errorf("%s: the ejected replica was tried again, or its failures were learned from", name)
		}
	}
}

func TestAnEjectedReplicaIsTriedAgain(t *testing.T) {
	t.Parallel()
	good, flaky := newMock(t, call.answer), newMock(t, faults["500"])
	g := over(flaky, good).with(func(s *setup) { s.Health.EjectFor = 500 * time.Millisecond }).with(inTurn).start(t)
	eventually(t, "it is ejected", func() bool { g.ok(chat("hi")); return g.status(flaky).State == fleet.Ejected })
	flaky.does(call.answer)
	eventually(t, "it serves again", func() bool { return g.ok(chat("hi")).replica() == flaky.name() })
}

func TestARequestThatFailsEverywhereEjectsNobody(t *testing.T) {
	t.Parallel()
	picky := func(c call) {
		if strings.Contains(c.body, "poison") {
			faults["500"](c)
		} else {
			c.answer()
		}
	}
	a, b := newMock(t, picky), newMock(t, picky)
	g := over(a, b).start(t)
	for range 100 {
		if r := g.post(chat("poison")); r.status != http.StatusInternalServerError || !strings.Contains(r.body, "boom") {
			t.Fatalf("got %+v", r)
		}
	}
	if attempts := a.count() + b.count(); attempts > 135 {
		t.Errorf("%d attempts for 100 requests is over the retry budget", attempts)
	}
	if g.status(a).State != fleet.Ready || g.status(b).State != fleet.Ready {
		t.Errorf("states %s and %s", g.status(a).State, g.status(b).State)
	}
}

func TestABackendsRefusalsKeepTheirStatusBodyAndHeaders(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		for status, attempts := range map[int]int{http.StatusBadRequest: 1, http.StatusTooManyRequests: 2} {
			refuses := func(c call) {
				c.w.Header().Set("Retry-After", "7")
				c.json(status, `{"error":{"message":"no"}}`)
			}
			a, b := newMock(t, refuses), newMock(t, refuses)
			r := start(over(a, b).with(func(s *setup) { s.Timeouts.Ping = patience })).post(streamed(chat("hi")))
			if r.status != status || r.body != `{"error":{"message":"no"}}` || r.header.Get("Retry-After") != "7" || a.count()+b.count() != attempts {
				t.Errorf("got %+v after %d attempts", r, a.count()+b.count())
			}
		}
	})
}

func TestKillingAReplicaFailsNoRequestThatHadNotBegun(t *testing.T) {
	t.Parallel()
	doomed := newMock(t, func(c call) {
		if c.streamed() {
			c.events(roleEvent)
		} else {
			c.json(http.StatusOK, `{"choices":[`)
			c.w.(http.Flusher).Flush()
		}
		<-c.Context().Done()
	})
	g := over(doomed, newMock(t, call.answer)).with(inTurn).start(t)
	wait := many(80, func(i int) {
		if i%2 == 0 {
			g.ok(streamed(chat("hi")))
		} else if r := g.ok(chat("hi")); r.body != chatReply {
			t.Errorf("got %q", r.body)
		}
	})
	eventually(t, "half are on the doomed replica", func() bool { return doomed.count() == 40 })
	<-time.After(1100 * time.Millisecond) // which makes them long answers
	doomed.kill()
	wait()
	g.ok(chat("later ones work too"))
	g.awaitState(doomed, fleet.Down)
}

func TestConnectionsThatTheBackendClosedCostNothing(t *testing.T) {
	t.Parallel()
	var waiting atomic.Int32
	together := make(chan struct{})
	a := unstartedMock(t, func(c call) {
		if waiting.Add(1) == 30 {
			close(together)
		}
		c.until(together)
		c.answer()
	})
	a.Config.IdleTimeout = 20 * time.Millisecond
	a.Start()
	g := over(a).start(t)
	const bursts = 15
	for burst := range bursts {
		many(30, func(int) { g.ok(chat("hi")) })()
		// The pause sweeps over the moment at which the backend closes.
		<-time.After(time.Duration(13+burst) * time.Millisecond)
	}
	if a.count() != 30*bursts || g.status(a).State != fleet.Ready {
		t.Errorf("%d generations for %d requests; the replica is %s", a.count(), 30*bursts, g.status(a).State)
	}
}

func TestAFrozenReplicaLosesItsStreamsAndIsProbedBack(t *testing.T) {
	t.Parallel()
	frozen := newMock(t, func(c call) { c.events(roleEvent); <-c.Context().Done() }).asVLLM("vllm:num_requests_running 0\nvllm:generation_tokens_total 5\n")
	good := newMock(t, call.answer).asVLLM("vllm:num_requests_running 0\n")
	g := over(frozen, good).with(func(s *setup) { s.Health.FreezeAfter = 500 * time.Millisecond }).with(inTurn).start(t)
	many(20, func(int) { g.ok(streamed(chat("hi"))) })()
	if s := g.status(frozen); s.State != fleet.Ejected || !strings.Contains(s.Problem, "frozen") {
		t.Fatalf("it is %+v", s)
	}
	stuck := frozen.count()
	frozen.does(call.answer)
	if g.awaitState(frozen, fleet.Ready); frozen.count() != stuck {
		t.Error("a user's request was spent on finding that out")
	}
}

func TestASlowReplicaThatProgressesStaysAndALongAnswerRunsOnce(t *testing.T) {
	t.Parallel()
	const freezeAfter = time.Second
	var a *mock
	a = newMock(t, func(c call) { // the prompt is short, so that its length cannot explain the silence
		for step := range 30 {
			a.serves("/metrics", fmt.Sprintf("vllm:generation_tokens_total %d\n", step))
			c.work(freezeAfter / 10)
		}
		c.answer()
	}).asVLLM("vllm:generation_tokens_total 0\n")
	mute := newMock(t, func(c call) { c.work(3 * freezeAfter); c.answer() }).asVLLM("vllm:generation_tokens_total 0\n")
	spare := newMock(t, call.answer)
	g := over(a, mute, spare).with(func(s *setup) { s.Health.FreezeAfter = freezeAfter }).with(inTurn).start(t)

	slow, _ := g.background(streamed(chat("only its counters move")))
	eventually(t, "the first is sent", func() bool { return a.count() == 1 })
	if r := g.ok(chat("nothing shows, but it is not streamed")); r.replica() != mute.name() {
		t.Errorf("the long answer came from %s", r.replica())
	}
	if r := <-slow; r.replica() != a.name() || spare.count() > 0 {
		t.Errorf("the slow stream came from %s, and the spare got %d requests", r.replica(), spare.count())
	}
	g.awaitState(mute, fleet.Ready)
}

func TestWhatMayStillBeRunningIsNotSentAgain(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		path, body string
		fault      func(call)
	}{
		{chatPath, chat("hi"), func(c call) { c.json(http.StatusGatewayTimeout, "{}") }},
		{chatPath, chat("long, and its engine lives"), func(c call) { c.work(1100 * time.Millisecond); c.die(true) }},
		{"/v1/responses", `{"model":"m","input":"stored, and its engine lives"}`, faults["death before the head"]},
		{"/v1/responses", `{"model":"m","input":"hi","background":true}`, faults["death before the head"]},
	} {
		a, b := newMock(t, tc.fault), newMock(t, tc.fault)
		if r := over(a, b).start(t).do(http.MethodPost, tc.path, tc.body); r.status < 500 || a.count()+b.count() != 1 {
			t.Errorf("%s: status %d after %d attempts", tc.path, r.status, a.count()+b.count())
		}
	}
}

func TestAnEjectedReplicaIsTheLastResortOfARetry(t *testing.T) {
	t.Parallel()
	a, b := newMock(t, faults["500"]), newMock(t, call.answer)
	g := over(a, b).with(inTurn).start(t)
	eventually(t, "it is ejected", func() bool { g.ok(chat("hi")); return g.status(a).State == fleet.Ejected })
	a.does(call.answer)
	b.does(faults["500"])
	g.ok(chat("hi"))
}

func TestABackgroundResponseKeepsItsOwnerHoweverItsFirstEventIsCut(t *testing.T) {
	t.Parallel()
	script := func(c call) {
		if !c.streamed() {
			c.json(http.StatusOK, "{}")
			return
		}
		c.events(": hello\n\nevent: response.created\n")
		c.work(20 * time.Millisecond)
		c.events(`data: {"type":"response.created","response":{"id":"resp_1"}}` + "\n\n")
		<-c.Context().Done()
	}
	g := over(newMock(t, script), newMock(t, script)).start(t)
	response, err := g.open(t.Context(), http.MethodPost, "/v1/responses", `{"model":"m","background":true,"stream":true}`)
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	if r := g.do(http.MethodPost, "/v1/responses/resp_1/cancel", ""); r.status != http.StatusOK || r.replica() != response.Header.Get("X-Headway-Replica") {
		t.Errorf("cancelling gave %+v", r)
	}
}

func TestNoErrorPathLeaksASlot(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}), make(chan struct{})
	script := func(c call) {
		switch {
		case strings.Contains(c.body, "timeout"):
			<-c.Context().Done()
		case strings.Contains(c.body, "cancel"):
			c.events(tokenEvent("x"))
			<-c.Context().Done()
		case strings.Contains(c.body, "fails"):
			faults["500"](c)
		case strings.Contains(c.body, "retry"):
			c.json(http.StatusTooManyRequests, "{}")
		default:
			arrived <- struct{}{}
			heldUntil(release)(c)
		}
	}
	g := over(newMock(t, script).withSlots(2), newMock(t, script).withSlots(2)).with(func(s *setup) {
		s.Timeouts.Response, s.Health.EjectFor = 20*time.Millisecond, time.Millisecond
	}).start(t)
	many(10, func(int) {
		for range 10 {
			for _, body := range []string{chat("timeout"), streamed(chat("fails")), streamed(chat("retry")), "{bad"} {
				if r := g.post(body); r.status < 400 {
					t.Errorf("%s: got %+v", body, r)
				}
			}
			g.stream(chat("cancel")).hangUp()
		}
	})()
	g.awaitIdle()
	wait := many(4, func(int) { g.ok(streamed(chat("fine"))) })
	for range 4 {
		await(t, "four are admitted at once", arrived)
	}
	close(release)
	wait()
}
