//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	overloadEngines, overloadQueue    = 2, 256
	overloadSentences, overloadTokens = 350, 16
	// The tenants' rates, as multiples of the fleet's capacity.
	quietRate, floodRate = 0.1, 10
	overloadLength       = time.Minute
	refusalTarget        = 10 * time.Millisecond

	overloadConfig = `
tenants:
  - {name: quiet, keys: [quiet]}
  - {name: flood, keys: [flood]}
limits: {queue: %d}
`
)

func TestOverloadByOneTenant(t *testing.T) {
	g := startGateway(t, startSimulatedEngines(t, overloadEngines), "--config", writeConfig(t, fmt.Sprintf(overloadConfig, overloadQueue)))
	o := &overload{gateway: g, text: newPrompt(overloadSentences), client: &http.Client{
		Timeout: httpClient.Timeout, Transport: &http.Transport{MaxIdleConnsPerHost: 2 * overloadQueue},
	}}
	defer o.client.CloseIdleConnections()
	idle := g.expectAnswer(t, o.request("quiet"))
	capacity := o.capacity(t)
	alone := o.offer(t, "quiet", quietRate*capacity)

	var quiet, flood *outcomes
	var tenants sync.WaitGroup
	tenants.Go(func() { quiet = o.offer(t, "quiet", quietRate*capacity) })
	tenants.Go(func() { flood = o.offer(t, "flood", floodRate*capacity) })
	const readings = 12
	seconds, memory := "seconds of flood\t0", fmt.Sprintf("resident MiB\t%.0f", g.residentBytes(t)/megabyte)
	for i := range readings {
		time.Sleep(overloadLength / readings)
		seconds += fmt.Sprintf("\t%.0f", overloadLength.Seconds()*float64(i+1)/readings)
		memory += fmt.Sprintf("\t%.0f", g.residentBytes(t)/megabyte)
	}
	tenants.Wait()

	fmt.Printf("\nThe real gateway with limits.queue %d, over %d simulated engines that answer %.1f requests a second.\n", overloadQueue, overloadEngines, capacity)
	fmt.Printf("Prompts have %d tokens, and on an idle fleet one has its first token in %d ms. Arrivals are random.\n", idle.usage.PromptTokens, idle.ttft.Milliseconds())
	fmt.Printf("For %v the quiet tenant sends %v times capacity, and the flood %v times.\n", overloadLength, quietRate, floodRate)
	newTable("%s\n%s", seconds, memory).print()
	table := newTable("milliseconds\tcount\tp50\tp90\tp99\tmax")
	addQuantiles(table, "quiet TTFT, alone", alone.ttfts)
	addQuantiles(table, "quiet TTFT, in the flood", quiet.ttfts)
	addQuantiles(table, "flood TTFT", flood.ttfts)
	addQuantiles(table, "flood refused on arrival", flood.refusals)
	addQuantiles(table, "flood dropped from the queue", flood.drops)
	addQuantiles(table, "flood sent late by (a busy machine)", flood.delays)
	table.print()
	if refused := len(alone.refusals) + len(alone.drops) + len(quiet.refusals) + len(quiet.drops); refused > 0 {
		t.Errorf("%d of the quiet tenant's requests were refused", refused)
	}
}

func addQuantiles(table *table, name string, times []time.Duration) {
	if table.row("%s\t%d", name, len(times)); len(times) == 0 {
		return
	}
	slices.Sort(times)
	for _, q := range []float64{0.5, 0.9, 0.99, 1} {
		table.cells("%.1f", 1000*times[min(int(q*float64(len(times))), len(times)-1)].Seconds())
	}
}

type overload struct {
	gateway *gateway
	client  *http.Client // it keeps connections, as SDKs do
	text    string
}

// outcomes are timed at the client.
type outcomes struct {
	mu                     sync.Mutex
	ttfts, refusals, drops []time.Duration
	delays                 []time.Duration // of sending; only offer writes them
}

func (o *overload) request(key string) chatRequest {
	request := simulatedChat(key, newPrompt(0)+o.text, overloadTokens)
	request.client = o.client
	return request
}

// capacity returns the requests a second that the fleet answers while it always has more.
func (o *overload) capacity(t *testing.T) float64 {
	const clients, each = 16 * overloadEngines, 4
	var answered atomic.Int64
	var running sync.WaitGroup
	began := time.Now()
	for range clients {
		running.Go(func() {
			for range each {
				if request := o.request("flood"); o.gateway.chat(t.Context(), request).completes(request) {
					answered.Add(1)
				}
			}
		})
	}
	if running.Wait(); answered.Load() != clients*each {
		t.Fatalf("only %d of %d requests were answered", answered.Load(), clients*each)
	}
	return clients * each / time.Since(began).Seconds()
}

// offer sends requests whether or not earlier ones have been answered. A rate always gives the same arrivals.
func (o *overload) offer(t *testing.T, key string, perSecond float64) *outcomes {
	var open sync.WaitGroup
	results, random, began := &outcomes{}, rand.New(rand.NewPCG(uint64(perSecond), 0)), time.Now()
	for at := time.Duration(0); at < overloadLength; at += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)) {
		time.Sleep(time.Until(began.Add(at)))
		results.delays = append(results.delays, time.Since(began)-at)
		open.Go(func() { o.ask(t, key, results) })
	}
	open.Wait()
	return results
}

func (o *overload) ask(t *testing.T, key string, results *outcomes) {
	request, sent := o.request(key), time.Now()
	got := o.gateway.chat(t.Context(), request)
	list, took := &results.refusals, time.Since(sent)
	switch refusal := refusalIn(got.err); {
	case got.completes(request):
		list, took = &results.ttfts, got.ttft
	case refusal.status != http.StatusTooManyRequests:
		t.Errorf("a request was neither answered nor refused with 429: %+v", got)
		return
	case took >= refusalTarget && o.timeQueued(t, refusal.requestID) >= refusalTarget:
		list = &results.drops // it had a place, and lost it to the other tenant
	}
	results.mu.Lock()
	defer results.mu.Unlock()
	*list = append(*list, took)
}

func (o *overload) timeQueued(t *testing.T, requestID string) time.Duration {
	var explanation struct {
		Queued float64 `json:"queued"`
	}
	time.Sleep(pollInterval) // the record is made just after the reply
	if _, err := exchangeJSON(http.MethodGet, o.gateway.adminURL+"/api/v1/requests/"+requestID, nil, &explanation); err != nil {
		t.Error(err)
	}
	return time.Duration(explanation.Queued * float64(time.Second))
}
