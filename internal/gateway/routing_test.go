package gateway_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headway-gateway/headway/internal/admin"
	"github.com/headway-gateway/headway/internal/fleet"
)

func TestEachConversationFollowsItsOwnHistory(t *testing.T) {
	t.Parallel()
	const sessions = 6
	opened := make(chan struct{})
	script := heldUntil(opened)
	g := over(newMock(t, script), newMock(t, script), newMock(t, script)).start(t)
	shared := `{"role":"system","content":"` + strings.Repeat("shared ", 15_000) + `"}`
	turn := func(session, turns int) string {
		messages := shared
		for i := range turns {
			text := strings.Repeat(fmt.Sprintf("result %d of %d ", i, session), 200)
			messages += fmt.Sprintf([]string{`,{"role":"tool","content":"%s"}`, `,{"content":"%s","role":"tool"}`}[turns%2], text)
		}
		return fmt.Sprintf([]string{`{"model":"m","tools":[{}],"messages":[%s]}`, `{"messages":[%s],"tools":[{}],"model":"m"}`}[turns%2], messages)
	}

	var homes [4 * sessions]string
	wait := many(len(homes), func(session int) { homes[session] = g.ok(turn(session, 1)).replica() })
	g.awaitMetric(float64(len(homes)), "replica_in_flight_requests")
	close(opened)
	wait()
	used := map[string]bool{}
	for turns := 2; turns < 5; turns++ {
		for session, home := range homes {
			if used[home] = true; g.ok(turn(session, turns)).replica() != home {
				t.Errorf("turn %d of session %d left its replica", turns, session)
			}
		}
	}
	if len(used) != 3 {
		t.Errorf("the shared start kept the sessions on %d replicas", len(used))
	}
}

func TestFollowUpsGoToTheReplicaThatHoldsTheResponse(t *testing.T) {
	t.Parallel()
	var serial atomic.Int32
	release := make(chan struct{})
	script := func(c call) {
		response := fmt.Sprintf(`{"id":"resp_%d","object":"response"}`, serial.Add(1))
		switch {
		case strings.Contains(c.body, "keeps it busy"):
			c.until(release)
			c.json(http.StatusOK, response)
		case c.streamed():
			c.events("event: response.created\ndata: {\"type\":\"response.created\",\"response\":"+response+"}\n\n",
				`data: {"type":"response.output_text.delta","delta":"hi"}`+"\n\n", `data: {"type":"response.completed"}`+"\n\n")
		default:
			c.json(http.StatusOK, response)
		}
	}
	mocks := []*mock{newMock(t, script), newMock(t, script), newMock(t, script)}
	g := over(mocks...).start(t)
	respond := func(previous, input string, stream bool) (reply, string) {
		r := g.do(http.MethodPost, "/v1/responses", fmt.Sprintf(`{"model":"m","previous_response_id":%s,"input":%q,"stream":%v}`, previous, input, stream))
		_, id, _ := strings.Cut(r.body, `"id":`)
		id, _, _ = strings.Cut(id, ",")
		return r, id
	}
	first, id := respond("null", "hi", true)
	firstID := id
	wait := many(10, func(int) { respond(firstID, "keeps it busy", false) })
	g.awaitMetric(10, "replica_in_flight_requests", first.replica())
	for turn := range 5 {
		var r reply
		if r, id = respond(id, "more", turn%2 == 0); r.replica() != first.replica() || r.err != nil {
			t.Fatalf("turn %d: %+v", turn, r)
		}
	}
	if r := g.do(http.MethodGet, "/v1/responses/"+strings.Trim(id, `"`), ""); r.status != http.StatusOK || r.replica() != first.replica() {
		t.Errorf("GET gave %+v", r)
	}
	close(release)
	wait()

	r, _ := respond(`"resp_unknown"`, "hi", false)
	wantError(t, r, http.StatusNotFound, "response_not_found", "resp_unknown")
	mocks[0].kill() // with no load and no cache, the first request took the first replica
	g.awaitState(mocks[0], fleet.Down)
	r, _ = respond(id, "hi", false)
	wantError(t, r, http.StatusServiceUnavailable, "response_unavailable", first.replica())
}

func TestABurstSplitsEvenlyAlsoJustAfterAReplicaJoins(t *testing.T) {
	t.Parallel()
	mocks := []*mock{newMock(t, nil), newMock(t, nil), newMock(t, nil)}
	g := over(mocks[:2]...).start(t)
	burst := func(mocks []*mock) {
		release, before := make(chan struct{}), map[*mock]int{}
		for _, m := range mocks {
			m.does(func(c call) {
				if c.until(release) {
					c.answer()
				}
			})
			before[m] = m.count()
		}
		wait := many(60, func(i int) { g.ok(chat(fmt.Sprint("question ", i))) })
		g.awaitMetric(60, "replica_in_flight_requests")
		close(release)
		wait()
		for _, m := range mocks {
			if got, even := m.count()-before[m], 60/len(mocks); got < even-3 || got > even+3 {
				t.Errorf("one of %d replicas got %d of 60", len(mocks), got)
			}
		}
	}
	burst(mocks[:2])
	if _, err := g.api.Add(t.Context(), admin.NewReplica{URL: mocks[2].URL}); err != nil {
		t.Fatal(err)
	}
	burst(mocks)
}

func TestLeastRequestsTakesTheEmptiestReplica(t *testing.T) {
	t.Parallel()
	busy, free := newMock(t, heldUntil(nil)), newMock(t, call.answer)
	g := over(busy, free).with(func(s *setup) { s.Policy, s.Log.Format = "least-requests", "json" }).start(t)
	defer g.stream(chat("stays on the first")).hangUp()
	for range 5 {
		if r := g.ok(chat("hi")); r.replica() != free.name() {
			t.Error("the busy replica was chosen")
		}
	}
	eventually(t, "the log is JSON", func() bool { return strings.Contains(g.log.String(), `"policy":"least-requests"`) })
}

func TestTheTTFTClockStopsAtTheFirstGeneratedToken(t *testing.T) {
	t.Parallel()
	const thinksAfter = 400 * time.Millisecond
	for path, events := range map[string][3]string{
		chatPath: {roleEvent + ": ping\n\n", `data: {"choices":[{"delta":{"reasoning_content":"hm"}}]}` + "\n\n", tokenEvent("hi") + finishEvent},
		"/v1/responses": {
			`data: {"type":"response.created"}` + "\n\n", `data: {"type":"response.reasoning_text.delta"}` + "\n\n",
			`data: {"type":"response.output_text.delta"}` + "\n\n" + `data: {"type":"response.completed"}` + "\n\n",
		},
	} {
		clientSaw := make(chan struct{})
		g := over(newMock(t, func(c call) {
			c.events(events[0])
			c.work(thinksAfter)
			c.events(events[1])
			c.until(clientSaw)
			c.work(thinksAfter)
			c.events(events[2])
		})).start(t)
		start := time.Now()
		response, err := g.open(t.Context(), http.MethodPost, path, streamed(chat("hi")))
		sawAfter := time.Since(start)
		close(clientSaw)
		// Both bounds come from the order of events, however slow the machine is.
		ttft := time.Duration(g.logged(read(response, err)).TTFTMs * float64(time.Millisecond))
		if ttft < thinksAfter || ttft > sawAfter {
			t.Errorf("%s: TTFT %v, want from %v to %v", path, ttft, thinksAfter, sawAfter)
		}

		next := g.do(http.MethodPost, path, streamed(chat("hi")))
		if ms, _ := strconv.Atoi(next.header.Get("X-Headway-Predicted-Ttft-Ms")); ms < int(thinksAfter.Milliseconds())*9/10 {
			t.Errorf("%s: predicted %d ms after a sample of %v", path, ms, ttft)
		}
	}
}

func TestLongPromptsAvoidAFullKVCacheThatOnlyMetricsShow(t *testing.T) {
	t.Parallel()
	full := newMock(t, call.answer).asVLLM("vllm:num_requests_running 3\nvllm:gpu_cache_usage_perc 0.97\n")
	roomy := newMock(t, call.answer).asVLLM("vllm:num_requests_running 10\nvllm:kv_cache_usage_perc 0.02\n")
	gateways := []*running{over(full, roomy).start(t), over(full, roomy).start(t)}
	for i := range 8 {
		if r := gateways[i%2].ok(chat(strings.Repeat(fmt.Sprint("long ", i), 20_000))); r.replica() != roomy.name() {
			t.Errorf("request %d went to the full replica", i)
		}
	}
}

func TestAMissingKVMetricIsUnknownNotEmpty(t *testing.T) {
	t.Parallel()
	old := newMock(t, call.answer).asVLLM("vllm:gpu_cache_usage_perc 0.25\n")
	current := newMock(t, call.answer).asVLLM("vllm:kv_cache_usage_perc 0.5\n")
	neither := newMock(t, call.answer).asVLLM("vllm:num_requests_running 0\n")
	g := over(old, current, neither).start(t)
	if sum := g.metric("replica_kv_usage_ratio"); sum != 0.75 || g.status(neither).KVUsage != nil {
		t.Errorf("usage sums to %v, and the third's status is %+v", sum, g.status(neither))
	}
}

func TestMetricsCoverARequest(t *testing.T) {
	t.Parallel()
	next := make(chan struct{})
	g := over(newMock(t, func(c call) {
		c.events(tokenEvent("a"))
		c.until(next)
		c.events(tokenEvent("b"), finishEvent, usageEvent, doneEvent)
	})).start(t)
	f := g.stream(chat("hi"))
	close(next)
	_, _ = f.rest()
	for name, want := range map[string]float64{
		"requests_total": 1, "ttft_seconds_count": 1, "token_gap_seconds_count": 1, "ttft_prediction_error_ratio_count": 1,
		"queue_wait_seconds_count": 1, "request_duration_seconds_count": 1,
		"prompt_tokens_total": 9, "cached_tokens_total": 4, "output_tokens_total": 2,
	} {
		g.awaitMetric(want, name, `model="m"`)
	}
	g.awaitMetric(1, "replica_state", `state="ready"`)
}
