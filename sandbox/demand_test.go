package sandbox_test

import (
	"testing"
	"time"

	"github.com/headway-gateway/headway/sandbox"
)

// A scene asks for the pool's size as often as a gateway would.
type scene struct {
	sandbox.Demand
	now  time.Time
	warm int
}

func newScene() *scene { return &scene{now: time.Unix(1e9, 0)} }

func (s *scene) pass(d time.Duration) {
	for end := s.now.Add(d); ; s.now = s.now.Add(sandbox.Interval) {
		if s.warm = s.Warm(s.now, sandbox.Refill{Time: 300 * time.Millisecond}); !s.now.Before(end) {
			return
		}
	}
}

// call plays an answer that calls the tool for a second, and returns how many were warm at its end.
func (s *scene) call(offer sandbox.Offer, claims bool) (warm int) {
	request := s.Offered(s.now, offer)
	s.pass(2 * time.Second)
	request.Called(s.now)
	s.pass(time.Second)
	warm = s.warm
	if request.Ended(s.now); claims {
		s.Claimed(s.now)
	}
	s.pass(30 * time.Second)
	return warm
}

func TestTheVeryFirstCallHasASandboxStartedWhichGoesIfNobodyClaims(t *testing.T) {
	s := newScene()
	if s.pass(time.Minute); s.warm != 0 {
		t.Errorf("%d are warm without any demand", s.warm)
	}
	if warm := s.call(sandbox.Offer{Streamed: true}, false); warm != 1 || s.warm != 0 {
		t.Errorf("%d were warm during the call and %d after it, want 1 and 0", warm, s.warm)
	}
}

func TestItLearnsThatLaterCallsReuseTheirSandbox(t *testing.T) {
	s := newScene()
	var first, later int
	for range 100 {
		first, later = s.call(sandbox.Offer{Streamed: true}, true), s.call(sandbox.Offer{Streamed: true, Repeat: true}, false)
	}
	if first != 1 || later != 0 {
		t.Errorf("%d were warm for a first call and %d for a later one, want 1 and 0", first, later)
	}
}

func TestABatchOfCallsIsMetInFull(t *testing.T) {
	s := newScene()
	for range 30 {
		s.call(sandbox.Offer{Streamed: true}, true)
	}
	var batch []*sandbox.Request
	for range 20 {
		batch = append(batch, s.Offered(s.now, sandbox.Offer{Streamed: true}))
	}
	s.pass(2 * time.Second)
	for _, request := range batch {
		request.Called(s.now)
	}
	if s.pass(900 * time.Millisecond); s.warm < 20 || s.warm > 22 {
		t.Errorf("%d are warm for 20 calls", s.warm)
	}
}

func TestClaimsWithNoNoticeAreMetFromTheirRateAndTheRefillTime(t *testing.T) {
	s := newScene()
	for range 600 {
		s.Claimed(s.now)
		s.Claimed(s.now)
		s.pass(sandbox.Interval)
	}
	// 20 a second take 8 in a refill and an interval.
	if s.warm < 8 || s.warm > 20 {
		t.Errorf("%d are warm", s.warm)
	}
	if slow := s.Warm(s.now, sandbox.Refill{Time: 3 * time.Second}); slow < 50 {
		t.Errorf("%d are warm with refills of 3 s", slow)
	}
	if s.pass(20 * time.Minute); s.warm != 0 {
		t.Errorf("%d are warm long after the last claim", s.warm)
	}
}

func TestRequestsThatNeverEndAreForgotten(t *testing.T) {
	s := newScene()
	for range 100_000 {
		s.Offered(s.now, sandbox.Offer{}).Called(s.now)
	}
	if s.pass(0); s.warm == 0 || s.warm > 4096 {
		t.Errorf("%d are warm", s.warm)
	}
	s.now = s.now.Add(time.Hour)
	if s.pass(15 * time.Second); s.warm != 0 {
		t.Errorf("%d are warm an hour later", s.warm)
	}
}
