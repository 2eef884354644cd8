//go:build interop

package interop

import (
	"math/rand/v2"
	"sync"
	"testing"
)

const (
	failoverClients      = 6 // half of them stream
	failoverAnswerTokens = 24
	answersBeforeKill    = 6
	answersAfterKill     = 18
	maxRequestsPerClient = 20
)

func TestFailoverLosesOnlyStreamsThatHadBegun(t *testing.T) {
	engines := startLlamaServers(t, 2)
	load := &failoverLoad{gateway: startGateway(t, engines), engines: engines, openStreams: map[string]int{}}
	var clients sync.WaitGroup
	for client := range failoverClients {
		clients.Go(func() { load.runClient(t, client) })
	}
	clients.Wait()
	if load.victim == nil {
		t.Fatal("no engine was killed: none ever held both a stream and a request that had not begun")
	}

	var streamed, whole, cut, failed int
	for _, e := range load.exchanges {
		got := e.answer
		switch {
		case got.completes(e.request) && e.request.stream:
			streamed++
		case got.completes(e.request):
			whole++
		case !e.request.stream || !got.began || got.replica != load.victim.addr:
			failed++
			t.Errorf("a request failed that was not streaming from the killed engine: %+v", got)
		default:
			cut++
			if !got.errorEvent || got.err == nil || got.done {
				t.Errorf("a cut stream must end in an error event and an aborted connection, without [DONE]: %+v", got)
			}
		}
	}
	t.Logf("at the kill the engine held %d streams and %d requests that had not begun", load.heldStreams, load.heldUnbegun)
	t.Logf("%d requests: %d complete streams, %d complete whole answers, %d cut streams, %d failed", len(load.exchanges), streamed, whole, cut, failed)
	if cut == 0 {
		t.Error("no stream was seen to be cut, although its engine was killed")
	}
	load.gateway.awaitReplica(t, load.victim, "out of service", func(r replica) bool { return r.State == "down" || r.State == "ejected" })
}

type exchange struct {
	request chatRequest
	answer  answer
}

type failoverLoad struct {
	gateway *gateway
	engines []*server

	mu          sync.Mutex
	exchanges   []exchange
	openStreams map[string]int // by replica

	victim                   *server
	answersAtKill            int
	heldStreams, heldUnbegun int
}

func (l *failoverLoad) runClient(t *testing.T, client int) {
	random := rand.New(rand.NewPCG(uint64(client), 0))
	for range maxRequestsPerClient {
		request := chatRequest{
			messages:     []message{{"user", shippingLog(random, 1) + "What happened next?"}},
			tokens:       failoverAnswerTokens,
			stream:       client%2 == 0,
			onFirstToken: func(replica string) { l.streamBegan(t, replica) },
		}
		if enough := l.record(exchange{request, l.gateway.chat(t.Context(), request)}); enough {
			return
		}
	}
}

// streamBegan kills the stream's engine if that puts both kinds of request at
// risk: one that must be cut, and one that must move to the other engine.
func (l *failoverLoad) streamBegan(t *testing.T, addr string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.openStreams[addr]++
	if l.victim != nil || len(l.exchanges) < answersBeforeKill {
		return
	}
	r, err := l.gateway.replica(addr)
	if err != nil {
		t.Error(err)
		return
	}
	streams := l.openStreams[addr]
	for _, engine := range l.engines {
		if engine.addr == addr && r.InFlight > streams {
			engine.kill()
			l.victim, l.answersAtKill = engine, len(l.exchanges)
			l.heldStreams, l.heldUnbegun = streams, r.InFlight-streams
		}
	}
}

func (l *failoverLoad) record(e exchange) (enough bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.answer.ttft > 0 {
		l.openStreams[e.answer.replica]--
	}
	l.exchanges = append(l.exchanges, e)
	return l.victim != nil && len(l.exchanges) >= l.answersAtKill+answersAfterKill
}
