//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const (
	redisPassword = "sesame-7c1f9e"
	storingModel  = "storing"
	// Each tenant's key is its name.
	groupTenants = `
tenants:
  - {name: alice, keys: [alice]}
  - {name: bob, keys: [bob]}
  - {name: requests, keys: [requests], limits: {requestsPerMinute: 3}}
  - {name: tokens, keys: [tokens], limits: {tokensPerMinute: 1000}}
  - {name: concurrency, keys: [concurrency], limits: {concurrency: 2}}
`
)

// startRedis keeps nothing on disk, so it always starts empty.
func startRedis(t *testing.T, addr string, extraFlags ...string) *server {
	t.Helper()
	host, port, _ := strings.Cut(addr, ":")
	flags := []string{"--bind", host, "--port", port, "--save", "", "--appendonly", "no", "--dir", t.TempDir(), "--requirepass", redisPassword}
	redis := startServer(t, "Redis", addr, exec.Command(installed(t, "redis/bin/redis-server"), append(flags, extraFlags...)...))
	redis.await(t, settleLimit, func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return redis
}

func redisSection(addr, password string) string {
	return fmt.Sprintf("redis: {url: \"redis://:%s@%s\"}\n", password, addr)
}

// A group is gateways on one Redis, over simulated engines for chat and mocks that store responses.
type group struct {
	redis    *server
	engines  []*server
	gateways []*gateway
}

// startGroup gives the first gateway round robin, so that the others cannot place a prompt as it did by reasoning alike.
func startGroup(t *testing.T, size int) *group {
	g := &group{redis: startRedis(t, freeAddrs(t, 1)[0]), engines: startSimulatedEngines(t, 4)}
	for range 3 {
		g.engines = append(g.engines, startStoringEngine(t))
	}
	g.join(t, "--policy", "round-robin")
	for range size - 1 {
		g.join(t)
	}
	g.awaitEachOther(t)
	return g
}

func (g *group) config() string { return groupTenants + redisSection(g.redis.addr, redisPassword) }

func (g *group) join(t *testing.T, flags ...string) *gateway {
	member := startGateway(t, g.engines, append([]string{"--config", writeConfig(t, g.config())}, flags...)...)
	g.gateways = append(g.gateways, member)
	return member
}

func (g *group) running() []*gateway {
	return slices.DeleteFunc(slices.Clone(g.gateways), func(member *gateway) bool { return member.stopped })
}

type status struct {
	Replicas []replica `json:"replicas"`
	Gateways *struct {
		ID      string   `json:"id"`
		Problem string   `json:"problem"`
		Peers   []string `json:"peers"`
		Leader  string   `json:"leader"`
		Fence   int64    `json:"fence"`
		Demand  map[string]struct {
			Running int `json:"running"`
		} `json:"demand"`
	} `json:"gateways"`
}

func (s status) peersInFlight() (sum int) {
	for _, r := range s.Replicas {
		sum += r.PeersInFlight
	}
	return sum
}

func (g *gateway) status(t *testing.T) (s status) {
	t.Helper()
	_, err := exchangeJSON(http.MethodGet, g.adminURL+"/api/v1/status", nil, &s)
	must(t, err)
	return s
}

func (g *gateway) awaitStatus(t *testing.T, want string, matches func(status) bool) {
	t.Helper()
	g.await(t, settleLimit, func() error {
		if s := g.status(t); !matches(s) {
			return fmt.Errorf("want %s, got %d leases of peers and %+v", want, s.peersInFlight(), s.Gateways)
		}
		return nil
	})
}

func (g *gateway) awaitPeers(t *testing.T, count int) {
	t.Helper()
	g.awaitStatus(t, fmt.Sprint(count, " peers"), func(s status) bool {
		return s.Gateways != nil && s.Gateways.Problem == "" && len(s.Gateways.Peers) == count
	})
}

func (g *gateway) awaitPeersInFlight(t *testing.T, count int) {
	t.Helper()
	g.awaitStatus(t, fmt.Sprint(count, " leases of peers"), func(s status) bool { return s.peersInFlight() == count })
}

func (g *gateway) awaitOutage(t *testing.T) {
	t.Helper()
	g.awaitStatus(t, "a problem with Redis", func(s status) bool { return s.Gateways.Problem != "" })
}

func (g *group) awaitEachOther(t *testing.T) {
	t.Helper()
	for _, member := range g.running() {
		member.awaitPeers(t, len(g.running())-1)
	}
}

// awaitHeard returns once the others know all that the gateway has done: they have seen a later request come and go.
func (g *group) awaitHeard(t *testing.T, from *gateway) {
	t.Helper()
	expect := func(count int) {
		for _, member := range g.running() {
			if member != from {
				member.awaitPeersInFlight(t, count)
			}
		}
	}
	expect(0)
	_, release := from.hold(t, "bob")
	expect(1)
	release()
	expect(0)
}

func simulatedChat(key, prompt string, tokens int) chatRequest {
	return chatRequest{sender: sender{key: key}, messages: []message{{"user", prompt}}, tokens: tokens, stream: true, fields: object{"model": simulatedModel}}
}

// newPrompt shares no prefix with any other. A sentence is about 12 tokens to a simulated engine.
func newPrompt(sentences int) string {
	return fmt.Sprintf("%x ", rand.Uint64()) + shippingLog(rand.New(rand.NewPCG(1, 0)), sentences)
}

// hold opens a stream that goes on until it is released, or the test ends.
func (g *gateway) hold(t *testing.T, key string) (replica string, release func()) {
	t.Helper()
	const tokens = 20_000 // over two minutes
	ctx, cancel := context.WithCancel(t.Context())
	request, begun, ended := simulatedChat(key, "Go on.", tokens), make(chan string, 1), make(chan answer, 1)
	request.onFirstToken = func(replica string) { begun <- replica }
	go func() { ended <- g.chat(ctx, request) }()
	release = sync.OnceFunc(func() {
		cancel()
		<-ended
	})
	select {
	case replica = <-begun:
	case got := <-ended:
		t.Fatalf("a stream of %s did not begin: %+v", key, got)
	}
	return replica, release
}

// startStoringEngine mocks vLLM's Responses route. It refuses a follow-up to a response that it did not make.
func startStoringEngine(t *testing.T) *server {
	var made atomic.Int64
	mux, idPrefix := http.NewServeMux(), fmt.Sprintf("resp_%x_", rand.Uint64())
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(object{"data": []object{{"id": storingModel, "owned_by": "vllm"}}})
	})
	mux.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Previous string `json:"previous_response_id"`
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.Previous != "" && !strings.HasPrefix(request.Previous, idPrefix) {
			http.Error(w, "this engine does not hold that response", http.StatusConflict)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"id":"%s%d","object":"response","status":"completed","output":[],"usage":{"input_tokens":3,"output_tokens":1}}`, idPrefix, made.Add(1))
	})
	engine, _ := serveHTTP(t, "storing engine", mux)
	return engine
}

// respond makes a response, after the previous one unless that is empty, and returns its id.
func (g *gateway) respond(key, previous string) (string, error) {
	request := object{"model": storingModel, "input": "And then?"}
	if previous != "" {
		request["previous_response_id"] = previous
	}
	var reply struct {
		ID string `json:"id"`
	}
	_, err := sender{key: key}.exchangeJSON(http.MethodPost, g.url()+"/v1/responses", request, &reply)
	return reply.ID, err
}
