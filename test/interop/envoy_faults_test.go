//go:build interop

package interop

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// An echo is an engine that says what it got. Its streams wait for release after their first token.
type echo struct {
	*httptest.Server
	model   string
	release chan struct{}
}

type echoed struct {
	Addr, Path, Key string
	Bytes           int
}

func startEcho(t *testing.T, model string, certificates ...tls.Certificate) *echo {
	e := &echo{model: model, release: make(chan struct{})}
	if e.Server = httptest.NewUnstartedServer(e); len(certificates) > 0 {
		e.TLS = &tls.Config{Certificates: certificates}
		e.StartTLS()
	} else {
		e.Start()
	}
	t.Cleanup(e.stop)
	return e
}

func (e *echo) stop() {
	e.CloseClientConnections()
	e.Close()
}

func (e *echo) addr() string { return e.Listener.Addr().String() }

func (e *echo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	switch {
	case strings.HasSuffix(r.URL.Path, "/v1/models"):
		_ = json.NewEncoder(w).Encode(object{"data": []object{{"id": e.model}}})
	case strings.Contains(string(body), "fail on "+e.addr()):
		w.WriteHeader(http.StatusServiceUnavailable)
	case strings.Contains(string(body), "cut on "+e.addr()):
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, tokenEvent)
		w.(http.Flusher).Flush()
		select {
		case <-e.release:
		case <-r.Context().Done():
		}
		panic(http.ErrAbortHandler)
	case asksForStream(body):
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, tokenEvent)
		w.(http.Flusher).Flush()
		select {
		case <-e.release:
			_, _ = io.WriteString(w, tokenEvent+endOfStream)
		case <-r.Context().Done():
		}
	default:
		_ = json.NewEncoder(w).Encode(echoed{e.addr(), r.URL.Path, r.Header.Get("Authorization"), len(body)})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// steeringTo sends each header by which an Envoy might be made to dial the address.
func steeringTo(addr string) sender {
	return sender{client: &http.Client{Timeout: settleLimit, Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		r.Header.Set("X-Gateway-Destination-Endpoint", addr)
		r.Header.Set("X-Envoy-Original-Dst-Host", addr)
		return httpClient.Transport.RoundTrip(r)
	})}}
}

func (s sender) echo(url, model, text string) (got echoed, err error) {
	_, err = s.exchangeJSON(http.MethodPost, url+chatPath, object{"model": model, "messages": []message{{"user", text}}}, &got)
	return got, err
}

func (s sender) expectEcho(t *testing.T, url, model, text string, want echoed) {
	t.Helper()
	got, err := s.echo(url, model, text)
	if want.Bytes = got.Bytes; err != nil || got != want || got.Bytes < len(text) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
}

func expectRefusal(t *testing.T, err error, status int, code string) {
	t.Helper()
	if got := refusalIn(err); got.status != status || !strings.Contains(got.text, code) {
		t.Errorf("got %v, want %d %s", err, status, code)
	}
}

func TestEnvoyWithoutThePicker(t *testing.T) {
	busy, idle, other := startEcho(t, model), startEcho(t, model), startEcho(t, "other")
	m := startManaged(t, managedSetup{rest: fmt.Sprintf("pools: [{name: a, backends: [%q, %q, {url: %q, key: its-own}]}]", busy.URL, idle.URL, other.URL)})
	steering := steeringTo(other.addr())
	if got, err := steering.echo(m.url(), model, "x"); err != nil || got.Addr == other.addr() {
		t.Errorf("with the picker up, a steered request got %+v, %v", got, err)
	}
	var stream answer
	var streaming sync.WaitGroup
	began := make(chan string, 1)
	streaming.Go(func() {
		stream = m.chat(t.Context(), chatRequest{stream: true, messages: []message{{"user", "x"}}, onFirstToken: func(replica string) { began <- replica }})
	})
	if <-began == idle.addr() {
		busy, idle = idle, busy
	}

	m.gateway.crash()
	for range 10 {
		steering.expectEcho(t, m.url(), model, "x", echoed{Addr: idle.addr(), Path: chatPath})
	}
	sender{}.expectEcho(t, m.url(), "other", strings.Repeat("x", 4*megabyte), echoed{Addr: other.addr(), Path: chatPath, Key: "Bearer its-own"})
	for _, path := range []string{"/reset_prefix_cache", "/v1/load_lora_adapter", chatPath + "/../../../sleep", "/v1/models/..%2F..%2Fmetrics", "/sleep?" + chatPath} {
		_, err := exchangeJSON(http.MethodPost, m.url()+path, object{}, nil)
		expectRefusal(t, err, http.StatusNotFound, "unknown_route")
	}
	page := sender{client: &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		r.Header.Set("Origin", "https://page.example")
		return httpClient.Transport.RoundTrip(r)
	})}}
	_, err := page.echo(m.url(), model, "x")
	expectRefusal(t, err, http.StatusServiceUnavailable, "picker_unavailable")
	close(busy.release)
	if streaming.Wait(); !stream.done || stream.err != nil {
		t.Errorf("the stream that was open ended as %+v", stream)
	}
}

func TestEnvoyRefusesWhileThePickerOfTenantsHangs(t *testing.T) {
	engine := startEcho(t, model)
	m := startManaged(t, managedSetup{rest: poolOf(&server{addr: engine.addr()}) + "\ntenants: [{name: a, keys: [key-of-a]}]"})
	tenant := sender{key: "key-of-a"}
	_, err := sender{}.echo(m.url(), model, "x")
	expectRefusal(t, err, http.StatusUnauthorized, "invalid_api_key")

	must(t, m.gateway.cmd.Process.Signal(syscall.SIGSTOP))
	for _, s := range []sender{{}, tenant} {
		_, err = s.echo(m.url(), model, "x")
		expectRefusal(t, err, http.StatusServiceUnavailable, "picker_unavailable")
	}
	must(t, m.gateway.cmd.Process.Signal(syscall.SIGCONT))
	m.awaitPicker(t)
	tenant.expectEcho(t, m.url(), model, "x", echoed{Addr: engine.addr(), Path: chatPath})
}

func TestEnvoyRetriesWithEachReplicasOwnKey(t *testing.T) {
	keyed, plain := startEcho(t, model), startEcho(t, model)
	m := startManaged(t, managedSetup{rest: fmt.Sprintf("policy: round-robin\nhealth: {interval: 1h}\npools: [{name: a, backends: [{url: %q, key: its-own}, %q]}]", keyed.URL, plain.URL)})
	for range 2 {
		sender{}.expectEcho(t, m.url(), model, "fail on "+keyed.addr(), echoed{Addr: plain.addr(), Path: chatPath})
	}
	plain.stop()
	for range 2 {
		sender{key: "the-clients"}.expectEcho(t, m.url(), model, "x", echoed{Addr: keyed.addr(), Path: chatPath, Key: "Bearer its-own"})
	}
	keyed.stop()
	_, err := sender{}.echo(m.url(), model, "x")
	expectRefusal(t, err, http.StatusServiceUnavailable, "envoy_failed")
}

func TestEnvoyReportsAReplicaThatCutsItsAnswers(t *testing.T) {
	cutting, sound := startEcho(t, model), startEcho(t, model)
	close(sound.release)
	m := startManaged(t, managedSetup{rest: poolOf(&server{addr: cutting.addr()}, &server{addr: sound.addr()}) + "\npolicy: round-robin"})
	m.await(t, settleLimit, func() error {
		m.chat(t.Context(), chatRequest{stream: true, messages: []message{{"user", "cut on " + cutting.addr()}}, onFirstToken: func(replica string) {
			if replica == cutting.addr() {
				cutting.release <- struct{}{}
			}
		}})
		r, err := m.gateway.replica(cutting.addr())
		return wanting(r.State == "ejected", "it is %s (%v)", r.State, err)
	})
}

func TestEnvoyKeepsTheKeysOfOneAddressApart(t *testing.T) {
	engine := startEcho(t, model)
	m := startManaged(t, managedSetup{rest: fmt.Sprintf("policy: round-robin\npools: [{name: a, backends: [{url: %q, key: root}, {url: %q, key: under}]}]", engine.URL, engine.URL+"/under")})
	for range 2 {
		got, err := sender{}.echo(m.url(), model, "x")
		if want := map[string]string{chatPath: "Bearer root", "/under" + chatPath: "Bearer under"}[got.Path]; err != nil || got.Key != want {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestEnvoyWithTLSOnEverySide(t *testing.T) {
	certificate, key := selfSigned(t, "127.0.0.1")
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	must(t, err)
	pem := filepath.Join(t.TempDir(), "both.pem")
	must(t, os.WriteFile(pem, []byte(certificate+key), 0o600))
	engine := startEcho(t, model, pair)
	m := startManaged(t, managedSetup{
		envoy:          fmt.Sprintf("tls: {certFile: %[1]q, keyFile: %[1]q, clientCAFile: %[1]q}", pem),
		rest:           fmt.Sprintf("tls: {certFile: %[1]q, keyFile: %[1]q}\npools: [{name: a, backends: [{url: %[2]q, caFile: %[1]q, key: its-own}]}]", pem, engine.URL+"/under"),
		bootstrapFlags: []string{"--ca-file", pem, "--cert-file", pem, "--key-file", pem},
	})
	sender{client: engine.Client()}.expectEcho(t, "https://"+m.addr, model, strings.Repeat("x", 4*megabyte), echoed{Addr: engine.addr(), Path: "/under" + chatPath, Key: "Bearer its-own"})
}

func TestEnvoyRejectsAPortThatIsTaken(t *testing.T) {
	m := startPicker(t, managedSetup{envoy: "token: a-token-of-16-characters", rest: poolOf(&server{addr: startEcho(t, model).addr()})})
	taken, err := net.Listen("tcp", m.addr)
	must(t, err)
	defer func() { _ = taken.Close() }()
	m.follow(t)
	m.await(t, settleLimit, func() error {
		output := runGateway(t, "status", "--admin", strings.TrimPrefix(m.gateway.adminURL, "http://"))
		return wanting(strings.Contains(output, "has rejected a Listener") && strings.Contains(output, "cannot bind"), "status says:\n%s", output)
	})
	must(t, taken.Close())
	m.awaitPicker(t)
}

// The setup that the protocol's own examples use: no xDS, duplex bodies, and a cluster that dials the header.
func TestEnvoyOfSomeoneElse(t *testing.T) {
	engine := startEcho(t, model)
	m := startPicker(t, managedSetup{envoy: "fallbacks: 0", rest: poolOf(&server{addr: engine.addr()}) + "\naliases: {short: " + model + "}"})
	port := func(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }
	bootstrap := filepath.Join(t.TempDir(), "envoy.yaml")
	must(t, os.WriteFile(bootstrap, []byte(manifest(t, "../../examples/envoy.yaml", "10000", port(m.addr), "18000", port(m.pickerAddr))), 0o600))
	m.server = startEnvoy(t, bootstrap, m.addr)
	m.awaitPicker(t)

	steeringTo(startEcho(t, model).addr()).expectEcho(t, m.url(), "short", strings.Repeat("x", 4*megabyte), echoed{Addr: engine.addr(), Path: chatPath})
	got := m.chat(t.Context(), chatRequest{stream: true, messages: []message{{"user", "x"}}, onFirstToken: func(string) { close(engine.release) }})
	if !got.done || got.text != " crates crates" || got.replica != engine.addr() {
		t.Errorf("a stream came as %+v", got)
	}
}
