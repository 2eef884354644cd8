// Package bench shows and measures the gateway on simulated engines.
package bench

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/headway-gateway/headway/bench/internal/replay"
	"github.com/headway-gateway/headway/bench/internal/rig"
	"github.com/headway-gateway/headway/bench/internal/simengine"
	"github.com/headway-gateway/headway/bench/internal/trace"
	"github.com/headway-gateway/headway/router"
)

// DemoOptions set up Demo.
type DemoOptions struct {
	// Listen is the address of the gateway to try.
	Listen string
	// Duration is how long the load runs.
	Duration time.Duration
	// Redraw updates the table in place, as suits a terminal. Otherwise it is printed every few seconds.
	Redraw bool
}

const demoIntro = `Two real gateways, each in front of its own four SIMULATED engines: modelled GPUs, two of them
2.2 times slower. Both get the same simulated chat conversations, for %v.

Try it now or afterwards:

  curl -N http://%s/v1/chat/completions -d '{"model":"simulated","stream":true,"messages":[{"role":"user","content":"Hi"}]}'
  curl http://%s/metrics

`

// Demo races the default policy against round robin, and then keeps serving until ctx ends.
func Demo(ctx context.Context, out io.Writer, options DemoOptions) error {
	const conversationsPerSecond, turnsPerConversation = 2, 4
	fast, slow := simengine.Spec{Timing: simengine.Linear}, simengine.Spec{Timing: simengine.Linear, Slowdown: 2.2}
	fleet := []simengine.Spec{fast, slow, fast, slow}
	ours, err := rig.Start(fleet, router.LearnedTTFT, options.Listen)
	if err != nil {
		return err
	}
	defer ours.Close()
	plain, err := rig.Start(fleet, router.RoundRobin, rig.AnyPort)
	if err != nil {
		return err
	}
	defer plain.Close()
	board := &scoreboard{out: out, redraw: options.Redraw}
	board.printf(demoIntro, options.Duration, ours.Addr, ours.AdminAddr)

	loading, stop := context.WithTimeout(ctx, options.Duration)
	defer stop()
	load := trace.Chats(int(2*conversationsPerSecond*turnsPerConversation*(options.Duration.Seconds()+1)), conversationsPerSecond, 1)
	var lanes sync.WaitGroup
	for lane, r := range []*rig.Rig{ours, plain} {
		lanes.Go(func() {
			replay.Run(loading, replay.Target{URL: r.URL(), Model: simengine.Model}, load, 0, func(result trace.Result, _ error) { board.add(lane, result) })
		})
	}
	board.show(loading)
	lanes.Wait()

	if ctx.Err() == nil {
		board.printf("The load has ended. The gateway is still at http://%s/v1; Ctrl-C stops it.\n", ours.Addr)
		<-ctx.Done()
	}
	return nil
}

type scoreboard struct {
	out    io.Writer
	redraw bool

	mu      sync.Mutex
	results [2][]trace.Result
}

func (b *scoreboard) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(b.out, format, args...) // the gateway is worth running even if nobody reads this
}

func (b *scoreboard) add(lane int, result trace.Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.results[lane] = append(b.results[lane], result)
}

func (b *scoreboard) show(ctx context.Context) {
	interval := 5 * time.Second
	if b.redraw {
		interval /= 10
	}
	start, ticks, erase := time.Now(), time.Tick(interval), ""
	for ctx.Err() == nil {
		select {
		case <-ticks:
		case <-ctx.Done():
		}
		table := b.table(time.Since(start))
		if b.printf("%s%s", erase, table); b.redraw {
			erase = fmt.Sprintf("\r\x1b[%dA\x1b[J", strings.Count(table, "\n"))
		}
	}
}

func (b *scoreboard) table(elapsed time.Duration) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var table strings.Builder
	fmt.Fprintf(&table, "%-13s %9s %10s %9s %9s %11s %7s\n",
		"after "+elapsed.Round(time.Second).String(), "answered", "mean TTFT", "p50", "p90", "cache hits", "failed")
	for lane, name := range []string{"Headway", "round robin"} {
		s := trace.Summarize(b.results[lane])
		fmt.Fprintf(&table, "%-13s %9d %7.0f ms %6.0f ms %6.0f ms %10.0f%% %7d\n",
			name, s.Requests-s.Refused, 1000*s.Mean, 1000*s.P50, 1000*s.P90, 100*s.CacheHits, s.Refused)
	}
	return table.String() + "\n"
}
