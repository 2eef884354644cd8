package gateway_test

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/admin"
	"github.com/headway-gateway/headway/internal/fleet"
)

func TestEverySpellingOfABaseURLGivesOneV1(t *testing.T) {
	t.Parallel()
	for suffix, prefix := range map[string]string{"": "", "/": "", "/v1": "", "/v1/": "", "/team/v1": "/team"} {
		a := unstartedMock(t, call.answer).asVLLM("vllm:kv_cache_usage_perc 0.5\n")
		a.prefix = prefix
		a.Start()
		g := over(a).with(func(s *setup) { s.Pools[0].Backends[0].URL = a.URL + suffix }).start(t)
		if g.ok(chat("hi")); a.last().RequestURI != prefix+chatPath || g.status(a).KVUsage == nil {
			t.Errorf("%q: the backend got %s, and its status is %+v", suffix, a.last().RequestURI, g.status(a))
		}
		a.serves("/v1/models", "not JSON")
		g.awaitState(a, fleet.Down)
	}
}

func lockedMock(t *testing.T) *mock {
	a := unstartedMock(t, call.answer).asVLLM("vllm:kv_cache_usage_perc 0.5\n")
	a.key = "backend-secret"
	a.Start()
	return a
}

func TestABackendsKeyGoesWithEveryCallAndIsNeverLogged(t *testing.T) {
	t.Parallel()
	a := lockedMock(t)
	g := over(a).with(func(s *setup) { s.Pools[0].Backends[0].Key = a.key }).start(t)
	r := g.ok(chat("private prompt"), "Authorization", "Bearer client-secret", "X-Api-Key", "client-secret")
	if a.last().Header.Get("X-Api-Key") != "" || g.status(a).KVUsage == nil {
		t.Errorf("the backend got %v, and its status is %+v", a.last().Header, g.status(a))
	}
	g.logged(r)
	shown := g.log.String() + g.access.String() + g.adminPage("/api/v1/replicas").body + g.adminPage("/metrics").body
	if strings.Contains(shown, "secret") || strings.Contains(shown, "private") {
		t.Errorf("a key or a prompt is in:\n%s", shown)
	}

	g = over(a).with(func(s *setup) { s.Pools[0].Backends[0].Key = "wrong" }).start(t)
	if s := g.status(a); s.State != fleet.Down || !strings.Contains(s.Problem, "rejects its key") {
		t.Errorf("with a wrong key it is %+v", s)
	}
}

func TestAClientsKeyReachesABackendWithNoneOfItsOwn(t *testing.T) {
	t.Parallel()
	a := lockedMock(t)
	g := over(a).start(t)
	g.ok(chat("hi"), "Authorization", "Bearer "+a.key)
	if r := g.post(chat("hi")); r.status != http.StatusUnauthorized || !strings.Contains(strings.Join(g.status(a).Hints, ""), "wants a key") {
		t.Errorf("without a key: %+v, and the status is %+v", r, g.status(a))
	}
}

func TestTLSOnBothSides(t *testing.T) {
	t.Parallel()
	a := unstartedMock(t, call.answer)
	a.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)
	a.StartTLS()
	files := writeCertificate(t, a)

	untrusting := over(a).start(t)
	if s := untrusting.status(a); s.State != fleet.Down || !strings.Contains(s.Problem, "certificate") {
		t.Errorf("without the CA it is %+v", s)
	}
	for _, only := range []bool{false, true} {
		g := over(a).with(func(s *setup) {
			s.Pools[0].Backends[0].CAFile = files + "cert"
			s.TLS.CertFile, s.TLS.KeyFile, s.TLS.Only = files+"cert", files+"key", only
		}).start(t)
		for _, tc := range []struct {
			scheme string
			major  int
			enable func(*http.Protocols, bool)
		}{
			{"http", 1, (*http.Protocols).SetHTTP1}, {"https", 1, (*http.Protocols).SetHTTP1},
			{"http", 2, (*http.Protocols).SetUnencryptedHTTP2}, {"https", 2, (*http.Protocols).SetHTTP2},
		} {
			transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: a.Client().Transport.(*http.Transport).TLSClientConfig.Clone()}
			tc.enable(transport.Protocols, true)
			g.scheme, g.client.Transport = tc.scheme, transport
			response, err := g.open(t.Context(), http.MethodPost, chatPath, streamed(chat(strings.Repeat("long ", 50_000))))
			if r := read(response, err); only && tc.scheme == "http" {
				wantError(t, r, http.StatusBadRequest, "tls_required", "HTTPS")
			} else if r.err != nil || !strings.HasSuffix(r.body, doneEvent) || response.ProtoMajor != tc.major {
				t.Errorf("%s over HTTP/%d: got %+v", tc.scheme, tc.major, r)
			}
			transport.CloseIdleConnections()
		}
	}
}

// writeCertificate saves the mock's certificate and key, and returns the start of their paths.
func writeCertificate(t *testing.T, m *mock) string {
	start := filepath.Join(t.TempDir(), "tls-")
	key, _ := x509.MarshalPKCS8PrivateKey(m.TLS.Certificates[0].PrivateKey)
	for name, block := range map[string]pem.Block{"cert": {Type: "CERTIFICATE", Bytes: m.Certificate().Raw}, "key": {Type: "PRIVATE KEY", Bytes: key}} {
		if err := os.WriteFile(start+name, pem.EncodeToMemory(&block), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return start
}

func TestItStartsWithABackendDownAndFindsItLater(t *testing.T) {
	t.Parallel()
	a := newMock(t, call.answer).serves("/v1/models", "").serves("/health", "")
	g := over(a).start(t)
	wantError(t, g.post(chat("hi")), http.StatusServiceUnavailable, "no_replica", "answered yet")
	if g.adminPage("/readyz").status != http.StatusServiceUnavailable || g.adminPage("/healthz").status != http.StatusOK {
		t.Error("it should be alive and not ready")
	}
	a.withSlots(3)
	g.awaitState(a, fleet.Ready)
	g.ok(chat("hi"))
	eventually(t, "its offer and a tip are logged", func() bool {
		return strings.Contains(g.log.String(), "engine=llama.cpp models=m slots=3") && strings.Contains(g.log.String(), "--metrics")
	})

	a.kill()
	g.awaitState(a, fleet.Down)
	wantError(t, g.post(chat("hi")), http.StatusServiceUnavailable, "no_replica", `"m"`)
}

func TestModelsAreMergedAndANewAdapterIsFound(t *testing.T) {
	t.Parallel()
	a, b := newMock(t, call.answer), newMock(t, call.answer).lists(`{"id":"m"}`, `{"id":"other"}`)
	g := over(a, b).with(func(s *setup) { s.Aliases = map[string]string{"gpt": "other"} }).start(t)
	b.lists(`{"id":"m"}`, `{"id":"other"}`, `{"id":"org/tuned:v2","parent":"m"}`)
	eventually(t, "the adapter is listed", func() bool { return g.do(http.MethodGet, "/v1/models/org%2Ftuned:v2", "").status == http.StatusOK })

	list := g.do(http.MethodGet, "/v1/models", "").body
	for _, model := range []string{"gpt", "m", "org/tuned:v2", "other"} {
		if strings.Count(list, `"id":"`+model+`"`) != 1 {
			t.Errorf("%s is not once in %s", model, list)
		}
		for range 4 {
			if r := g.ok(`{"model":"` + model + `"}`); model != "m" && r.replica() != b.name() {
				t.Errorf("%s went to a replica that lacks it", model)
			}
		}
	}
}

func TestAPromptSkipsAReplicaWhoseContextIsTooShort(t *testing.T) {
	t.Parallel()
	short := newMock(t, func(c call) {
		c.json(http.StatusBadRequest, `{"error":{"message":"exceeds the available context size"}}`)
	}).lists(`{"id":"m","max_model_len":7999}`)
	long := newMock(t, call.answer).lists(`{"id":"m","max_model_len":32000}`)
	g := over(short, long).with(inTurn).start(t)
	for range 4 {
		g.ok(`{"model":"m","prompt":[` + strings.Repeat("1,", 7999) + `1]}`)
		g.ok(`{"model":"m","prompt":"hi","max_tokens":9000}`)
		g.ok(chat(strings.Repeat("seems to fit nowhere ", 20_000)))
	}
	if short.count() > 0 {
		t.Errorf("the short replica got %d requests", short.count())
	}
	if g.ok(chat("seems to fit, and does not")); short.count() != 1 {
		t.Errorf("the short replica got %d requests, want 1", short.count())
	}
}

func TestReplicasComeAndGoWhileStreamsRun(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	a, b := newMock(t, heldUntil(release)), newMock(t, call.answer)
	g := over(a).start(t)
	wait := many(30, func(int) { g.ok(streamed(chat("hi"))) })
	g.awaitMetric(30, "replica_in_flight_requests")

	// Probes, a change of models and a change of the fleet all leave the count alone.
	a.lists(`{"id":"m"}`, `{"id":"more"}`)
	eventually(t, "the new model is seen", func() bool { return len(g.status(a).Models) == 2 })
	if s, err := g.api.Add(t.Context(), admin.NewReplica{URL: b.URL}); err != nil || s.State != fleet.Ready {
		t.Fatalf("adding gave %+v (%v)", s, err)
	}
	if s, err := g.api.Remove(t.Context(), a.URL); err != nil || s.State != fleet.Draining || s.InFlight != 30 {
		t.Fatalf("removing gave %+v (%v)", s, err)
	}
	if r := g.ok(chat("hi")); r.replica() != b.name() {
		t.Errorf("%s got a request", r.replica())
	}
	close(release)
	wait()
	eventually(t, "its series are gone", func() bool { return !strings.Contains(g.adminPage("/metrics").body, a.name()) })
}

func TestTheAdminPortGuardsChanges(t *testing.T) {
	t.Parallel()
	a := newMock(t, call.answer)
	g := over(a).start(t)
	stranger := admin.Client{Address: g.AdminAddr, Token: "guess"}
	_, noToken := stranger.Remove(t.Context(), a.name())
	_, twice := g.api.Add(t.Context(), admin.NewReplica{URL: a.URL + "/v1"})
	_, unknown := g.api.Remove(t.Context(), "nobody")
	_, noPool := g.api.Add(t.Context(), admin.NewReplica{URL: a.URL + "/x", Pool: "nowhere"})
	for want, err := range map[string]error{"needs the token": noToken, "already a backend": twice, "not a backend": unknown, "no pool": noPool} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	request, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://"+g.AdminAddr+"/api/v1/replicas", nil)
	request.Host = net.JoinHostPort("rebound.example", "9090")
	if r := read(g.client.Do(request)); r.status != http.StatusForbidden {
		t.Errorf("a foreign Host got %+v", r)
	}
}

func TestCORSIsTheGatewaysToGrant(t *testing.T) {
	t.Parallel()
	a := newMock(t, func(c call) {
		c.w.Header().Set("Access-Control-Allow-Origin", "*")
		c.answer()
	})
	const app, allow = "https://app.example", "Access-Control-Allow-Origin"
	if r := over(a).start(t).ok(chat("hi"), "Origin", app); r.header.Get(allow) != "" {
		t.Errorf("with CORS off: %v", r.header)
	}
	g := over(a).with(func(s *setup) { s.CORS.Origins = []string{app} }).start(t)
	preflight := func(origin string) reply {
		return g.do(http.MethodOptions, chatPath, "", "Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization")
	}
	for _, r := range []reply{preflight(app), g.ok(streamed(chat("hi")), "Origin", app), g.post("{", "Origin", app)} {
		if values := r.header.Values(allow); len(values) != 1 || values[0] != app {
			t.Errorf("status %d came with %v", r.status, r.header)
		}
	}
	if r := preflight(app); r.status != http.StatusNoContent || r.header.Get("Access-Control-Allow-Headers") != "authorization" {
		t.Errorf("the preflight gave %+v", r)
	}
	wantError(t, g.post(chat("hi"), "Origin", "https://other.example", "Content-Type", "text/plain"), http.StatusForbidden, "origin_not_allowed", "other.example")
	wantError(t, preflight("https://other.example"), http.StatusForbidden, "origin_not_allowed", "cors.origins")
}
