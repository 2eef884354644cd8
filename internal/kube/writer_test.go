package kube

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func TestOnlyTheLeaderWritesAndOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	s := newRoutedServer(t)
	proxy, first := s.join(t, "proxy"), s.join(t, "control")
	s.awaitObject(t, routeKey, "Accepted")
	second := startRig(t, s.configFor(t, "second", "all"), testPace)
	second.awaitStatus(t, healthy+"Leader:"+first.election.Identity()+" Leads:false")
	expectCalls := func(want map[string]int) {
		t.Helper()
		for pattern, want := range want {
			if got := s.count(pattern); got != want {
				t.Errorf("%d calls like %s, want %d", got, pattern, want)
			}
		}
	}
	s.awaitObject(t, "inference.networking.k8s.io/v1/inferencepools/app/chat", "Accepted")
	s.apply(t, pod(2, "True"))
	proxy.awaitTable(t, "app/chat p1 p2 :80")
	s.awaitCalls(t, "control put .*/leases/", 1)
	expectCalls(map[string]int{"control put .*/status": 4, "second (put|post)": 0})

	// The Lease is given up rather than left to run out, and the next leader finds only the new change to write.
	first.Close()
	if lease := s.show(leaseKey); strings.Contains(lease, first.election.Identity()) {
		t.Errorf("the Lease is still held: %s", lease)
	}
	second.awaitStatus(t, "Leads:true")
	s.apply(t, routeTo("chat"))
	s.awaitObject(t, routeKey, `"observedGeneration":2`)
	expectCalls(map[string]int{"second put .*/status": 1, "proxy (put|post|get)": 0, "control .*/(pods|endpointslices)/": 0})
	first.expectTables(t)
}

func TestALeaderThatLosesTheLeaseStopsWriting(t *testing.T) {
	t.Parallel()
	s := newRoutedServer(t)
	r := s.join(t, "all")
	s.awaitObject(t, "inference.networking.k8s.io/v1/inferencepools/app/chat", "Accepted")
	s.fail("put .*/leases/", refuse(http.StatusForbidden))
	r.awaitStatus(t, "Problem:it is forbidden to update leases.coordination.k8s.io in namespace app Leader: Leads:false")
	writes := s.count("/status")
	s.apply(t, routeTo("absent"))
	r.awaitTable(t, ":80")
	s.awaitCalls(t, "put .*/leases/", 1)
	if s.count("/status") != writes {
		t.Error("a status was written without the Lease")
	}
	s.fail("put .*/leases/", nil)
	s.awaitObject(t, routeKey, "BackendNotFound")
	r.awaitStatus(t, healthy)
}

// The elector releases by what it last saw, which after a long pause is no longer so.
func TestAnothersLeaseIsNotReleased(t *testing.T) {
	s, log := newServer(t), slog.New(slog.DiscardHandler)
	client, err := connect(s.configFor(t, "control", "control").Kubernetes)
	must(t, err)
	defer client.close()
	e, err := newElection(client, "headway", &health{log: log}, testPace, log)
	must(t, err)
	must(t, e.Create(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "another"}))
	_, _, err = e.Get(t.Context())
	must(t, err)
	must(t, e.Update(t.Context(), resourcelock.LeaderElectionRecord{}))
	if lease := s.show(leaseKey); !strings.Contains(lease, "another") {
		t.Errorf("got %s", lease)
	}
}

func TestAStatusThatIsRefusedIsNotedAndHoldsUpNoOther(t *testing.T) {
	s := newRoutedServer(t)
	s.fail("put .*/gateways/", refuse(http.StatusForbidden))
	r := s.join(t, "all")
	s.awaitObject(t, routeKey, "Accepted")
	r.awaitStatus(t, "the status of Gateway gw is not written: it is forbidden to update gateways.gateway.networking.k8s.io/status in namespace app")
	s.fail("put .*/gateways/", nil)
	s.awaitObject(t, gatewayKey, "Programmed")
	r.awaitStatus(t, "Notes:[]")

	r.SetPortProblems(map[int]string{80: "address already in use"})
	s.awaitObject(t, gatewayKey, "address already in use")
}

func TestTheAddressWithoutAServiceIsTheDataPlanes(t *testing.T) {
	s := newServer(t)
	for _, c := range []struct{ role, dataPlane, listen, want string }{
		{"all", "proxy", "192.0.2.1:8080", "192.0.2.1"},
		{"control", "proxy", "192.0.2.1:8080", "192.0.2.1"},
		{"all", "envoy", "192.0.2.1:8080", "127.0.0.1"},
		{"control", "proxy", ":8080", ""}, // Its own hostname is not where the proxies are.
	} {
		config := s.configFor(t, c.role, c.role)
		config.Listen, config.Kubernetes.Gateway.DataPlane = c.listen, c.dataPlane
		if got := settingsOf(config, "app").Address; got != c.want {
			t.Errorf("%v: got %q", c, got)
		}
	}
}
