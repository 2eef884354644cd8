package gateway_test

import (
	"net/http"
	"strings"
	"testing"
)

const offloadingMetrics = "vllm:num_requests_running 0\n# TYPE vllm:kv_offload_total_bytes_total counter\nvllm:kv_offload_total_bytes_total 0\n"

// startPeers returns a request whose prompt only a draining replica holds, and the replica that is left.
func startPeers(t *testing.T, script func(call)) (g *running, body string, left *mock) {
	holder, left := newMock(t, call.answer).asVLLM(offloadingMetrics), newMock(t, script).asVLLM(offloadingMetrics)
	g = over(holder, left).with(func(s *setup) {
		s.Pools[0].KV.PeerPort, s.Pools[0].Backends[0].KV.PeerPort = peerPort, peerPort+1
	}).start(t)
	body = longChat()
	g.drain(left, true)
	g.ok(body)
	g.drain(left, false)
	g.drain(holder, true)
	return g, body, left
}

func TestAReplicaIsToldWhichPeerToPullFromAndNeverByTheClient(t *testing.T) {
	t.Parallel()
	g, body, left := startPeers(t, call.answer)
	g.ok(`{"kv_transfer_params":{"remote_kv_source":{"remote_host":"elsewhere.test"}},` + body[1:])
	from := left.last().kv(t).Params.Source
	if from == nil || from.ID == "" || from.Host != "127.0.0.1" || from.Port != peerPort+1 || !strings.HasPrefix(left.last().body, body[:len(body)-1]) {
		t.Errorf("it pulls from %+v", from)
	}
	g.awaitMetric(1, "kv_transfers_total", "pull", "ok")
	if g.ok(body); left.last().isMoved() {
		t.Error("it pulls what it now holds")
	}
}

func TestAPullThatFailsIsDoneWithoutAndBlamesNobody(t *testing.T) {
	t.Parallel()
	g, body, left := startPeers(t, ifMoved(refuses(http.StatusInternalServerError)))
	if r := g.ok(body); g.logged(r).Attempts != 2 || left.last().body != body || g.metric("failed_attempts_total") != 0 {
		t.Errorf("got %+v", g.logged(r))
	}
	g.awaitMetric(1, "kv_transfers_total", "pull", "failed")
}
