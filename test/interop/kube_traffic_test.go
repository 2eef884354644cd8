//go:build interop

package interop

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// An entrance is a Service's cluster IP and port, as a client in the cluster sees it.
type entrance struct {
	*serviceProxy
	address string
	kept    *http.Transport // if connections are reused
}

func (c *cluster) entrance(ip string, port int) entrance {
	return entrance{serviceProxy: c.serviceProxy, address: net.JoinHostPort(ip, fmt.Sprint(port))}
}

func (e entrance) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return e.dialService(ctx, e.address)
}

// Calls carry aliceKey, and the settings aliceAlone make it the only one.
const aliceKey, aliceAlone = "the-key-of-alice", "config.tenants[0].name=alice,config.tenants[0].keys[0]=" + aliceKey

var noKey = []string{"Authorization", ""}

// A call is a request. The zero value is a chat with podModel.
type call struct {
	method, host, path, model string
	header                    []string // names and values
	tls                       *tls.Config
	stream                    bool
}

// A callResult has an Origin if an engine answered.
type callResult struct {
	status int
	header http.Header
	body   string
	err    error
	Origin origin
}

// String gives the engine's app, or else the status, or else the error.
func (r callResult) String() string {
	if r.err != nil {
		return r.err.Error()
	}
	return cmp.Or(r.Origin.App, fmt.Sprint(r.status))
}

func (c call) body() string {
	return fmt.Sprintf(`{"model":%q,"stream":%t,"messages":[{"role":"user","content":"Hello"}]}`, cmp.Or(c.model, podModel), c.stream)
}

// begin gives the whole exchange settleLimit.
func (e entrance) begin(c call) (*http.Response, error) {
	scheme, body := "http://", c.body()
	if c.tls != nil {
		scheme = "https://"
	}
	if c.method == http.MethodGet {
		body = ""
	}
	request, err := http.NewRequest(cmp.Or(c.method, http.MethodPost), scheme+cmp.Or(c.host, e.address)+cmp.Or(c.path, chatPath), strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+aliceKey)
	for pair := range slices.Chunk(c.header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	client := http.Client{Timeout: settleLimit, Transport: cmp.Or(e.kept, &http.Transport{DisableKeepAlives: true, DialContext: e.dial, TLSClientConfig: c.tls})}
	return client.Do(request)
}

func (e entrance) do(c call) callResult {
	response, err := e.begin(c)
	if err != nil {
		return callResult{err: err}
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	result := callResult{status: response.StatusCode, header: response.Header, body: string(body), err: err}
	_ = json.Unmarshal(body, &result) // Other bodies leave Origin empty.
	return result
}

// await repeats a call until it has had the wanted result several times in a row, and returns the last.
func (e entrance) await(t *testing.T, c call, want string) (got callResult) {
	t.Helper()
	eventually(t, func() error {
		for range 5 {
			if got = e.do(c); got.String() != want {
				return fmt.Errorf("%+v got %s, want %s: %s", c, got, want, got.body)
			}
		}
		return nil
	})
	return got
}

// tally makes a call many times, and counts the results by key.
func (e entrance) tally(c call, times int, key func(callResult) string) map[string]int {
	counts := map[string]int{}
	for range times {
		counts[key(e.do(c))]++
	}
	return counts
}

// awaitResults waits until a call gets each of the wanted results, and no other.
func (e entrance) awaitResults(t *testing.T, c call, key func(callResult) string, want ...string) {
	t.Helper()
	eventually(t, func() error {
		if got := e.tally(c, 10*len(want), key); !slices.Equal(slices.Sorted(maps.Keys(got)), slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("%+v got %v, want %v", c, got, want)
		}
		return nil
	})
}

func byAddress(r callResult) string { return cmp.Or(r.Origin.Address, r.String()) }

// expectShares allows five standard deviations, which chance exceeds in under one run of 100,000.
func (e entrance) expectShares(t *testing.T, c call, want map[string]float64) {
	t.Helper()
	const times = 400
	e.awaitResults(t, c, callResult.String, slices.Collect(maps.Keys(want))...)
	got, total := e.tally(c, times, callResult.String), 0
	for result, share := range want {
		if total += got[result]; math.Abs(float64(got[result])-share*times) > 5*math.Sqrt(times*share*(1-share)) {
			t.Errorf("got %v, want %s to have a share of %v", got, result, share)
		}
	}
	if total != times {
		t.Errorf("got %v, want only %v", got, want)
	}
}

// holdStream returns once a stream has its first token. finish lets the pod go on, and expects the rest from it.
func (e entrance) holdStream(t *testing.T, c call, pods []*pod) (serving *pod, finish func()) {
	t.Helper()
	c.stream = true
	response, err := e.begin(c)
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	events, ended := make(chan string, 8), make(chan error, 1)
	go func() {
		defer close(events)
		ended <- readEvents(response.Body, func(data []byte) error {
			events <- string(data)
			return nil
		})
	}()
	first := <-events
	i := slices.IndexFunc(pods, func(p *pod) bool { return strings.Contains(first, p.Name) })
	if i < 0 {
		t.Fatalf("a stream with status %s began with %q", response.Status, first)
	}
	return pods[i], func() {
		t.Helper()
		pods[i].engine().proceed <- struct{}{}
		if second, last := <-events, <-events; !strings.Contains(second, pods[i].Name) || last != "[DONE]" {
			t.Errorf("the stream from %s went on with %q and %q", pods[i].Name, second, last)
		}
		must(t, <-ended)
	}
}

// A callLoop is two clients that call without a break, one of them on a connection that it keeps. Any failure fails the test.
type callLoop struct {
	call    call
	answers atomic.Int64
	stop    func()
}

func (e entrance) startLoop(t *testing.T, c call) *callLoop {
	const pause = 5 * time.Millisecond
	keeping := e
	keeping.kept = &http.Transport{DialContext: e.dial}
	ctx, cancel := context.WithTimeout(t.Context(), 3*settleLimit)
	var running sync.WaitGroup
	loop := &callLoop{call: c, stop: func() {
		cancel()
		running.Wait()
	}}
	t.Cleanup(loop.stop)
	for _, client := range []entrance{e, keeping} {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if got := client.do(c); got.status != http.StatusOK || got.err != nil {
					t.Errorf("a request failed with %s: %s", got, got.body)
					return
				}
				loop.answers.Add(1)
			}
		})
	}
	return loop
}

func (l *callLoop) awaitMore(t *testing.T) {
	t.Helper()
	goal := l.answers.Load() + 50
	eventually(t, func() error { return wanting(l.answers.Load() >= goal, "%d answers, want %d", l.answers.Load(), goal) })
}

func wanting(met bool, format string, args ...any) error {
	if met {
		return nil
	}
	return fmt.Errorf(format, args...)
}
