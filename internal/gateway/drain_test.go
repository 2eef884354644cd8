package gateway_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"
)

func (g *running) stopInBackground(ctx context.Context, delay time.Duration) <-chan struct{} {
	g.stopped = true
	stopped := make(chan struct{})
	go func() {
		g.Stop(ctx, delay)
		close(stopped)
	}()
	return stopped
}

func TestStreamsOutliveTheirBackendsRemovalAndTheDrain(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		release := make(chan struct{})
		a := newMock(t, heldUntil(release))
		g := start(over(a, newMock(t, call.answer).lists(`{"id":"other"}`)))
		g.dial() // an idle connection must not hold the drain up
		wait := many(20, func(int) { g.ok(streamed(chat("hi"))) })
		eventually(t, "all have been sent", func() bool { return a.count() == 20 })
		if _, err := g.api.Remove(t.Context(), a.name()); err != nil {
			t.Fatal(err)
		}

		stopped := g.stopInBackground(t.Context(), 0)
		eventually(t, "new requests are refused", func() bool { return g.post(`{"model":"other"}`).err != nil })
		if r := g.adminPage("/readyz"); r.status != http.StatusServiceUnavailable {
			t.Errorf("readiness is %+v", r)
		}
		close(release)
		wait()
		await(t, "it stops", stopped)
	})
}

func TestReadinessFailsAtOnceWhileRequestsAreStillTaken(t *testing.T) {
	t.Parallel()
	g := over(newMock(t, call.answer)).start(t)
	ctx, hurry := context.WithCancel(t.Context())
	stopped := g.stopInBackground(ctx, time.Hour)
	eventually(t, "readiness fails", func() bool { return g.adminPage("/readyz").status == http.StatusServiceUnavailable })
	g.ok(chat("hi"))
	hurry()
	await(t, "it stops", stopped)
}

func TestStreamsThatOutlastTheDrainEndWithAnError(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		g := start(over(newMock(t, heldUntil(nil))).with(func(s *setup) { s.Timeouts.Drain = 50 * time.Millisecond }))
		f := g.stream(chat("hi"))
		stopped := g.stopInBackground(t.Context(), 0)
		if rest, err := f.rest(); err == nil || !strings.Contains(rest, "shutting_down") {
			t.Errorf("the stream ended with %q (%v)", rest, err)
		}
		await(t, "it stops", stopped)
	})
}
