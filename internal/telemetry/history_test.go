package telemetry

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

func TestSlowAndFailedRequestsOutlastAnyNumberOfOrdinaryOnes(t *testing.T) {
	var h History
	add := func(id string, ttft time.Duration, status int, code string, attempts int) {
		h.add(&Record{ID: id, TTFT: ttft, Duration: time.Minute, Status: status, Error: code, Attempts: make([]Attempt, attempts)})
	}
	ordinary := func() {
		for i := range 2 * recentKept {
			add(fmt.Sprint("fine", i), time.Second, http.StatusOK, "", 1)
			add(fmt.Sprint("left", i), time.Second, http.StatusOK, "client_gone", 1)
			add(fmt.Sprint("refused", i), 0, http.StatusTooManyRequests, "queue_full", 0)
		}
	}
	ordinary()
	add("slow", 9*time.Second, http.StatusOK, "", 1)
	add("cut", time.Second, http.StatusOK, "replica_failed", 1)
	ordinary()

	for id, want := range map[string]bool{"slow": true, "cut": true, "fine5000": false} {
		if _, found := h.Explain(id); found != want {
			t.Errorf("%s is found: %v", id, found)
		}
	}
	if slowest := h.Slowest(1); slowest[0].ID != "slow" || len(h.latest()) > recentKept+2*notableKept {
		t.Errorf("the slowest of %d is %s", len(h.latest()), slowest[0].ID)
	}
}
