package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headway-gateway/headway/bench/internal/sweep"
	"github.com/headway-gateway/headway/bench/internal/trace"
)

// TiersOptions set up Tiers. The zero value compares routers on generated chats.
type TiersOptions struct {
	// Traces are files to replay. The first 20,000 requests of each are read.
	Traces []string
	// Seeds is how many runs each figure is the mean of, by default 3.
	Seeds int
	// JSON prints the report as JSON instead of tables.
	JSON bool
	// Progress, if set, gets a line that is rewritten in place.
	Progress io.Writer
}

// Tiers measures what cache tiers gain on simulated engines, and how much of that is the router's. It prints the report.
func Tiers(ctx context.Context, out io.Writer, options TiersOptions) error {
	routing := RoutingOptions{Traces: options.Traces, Seeds: options.Seeds}
	if err := routing.check(); err != nil {
		return err
	}
	workloads, err := routing.workloads()
	if err != nil {
		return err
	}
	progress := &progressLine{out: options.Progress}
	report, err := measureTiers(ctx, workloads, cmp.Or(options.Seeds, 3), progress)
	if progress.show(""); err != nil {
		return err
	}
	return printReport(out, report, options.JSON)
}

func measureTiers(ctx context.Context, workloads []trace.Workload, seeds int, progress *progressLine) (sweep.TierReport, error) {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(runtime.GOMAXPROCS(0))
	var mu sync.Mutex
	runs := 0
	run := sweep.Run{Seeds: seeds, Ran: func() {
		mu.Lock()
		defer mu.Unlock()
		runs++
		progress.show(fmt.Sprintf("%d runs done", runs))
	}}

	shares := make([]sweep.Share, len(workloads))
	for i, w := range workloads {
		workers.Go(func() (err error) {
			if shares[i], err = sweep.MeasureShare(ctx, run, w); err != nil {
				return fmt.Errorf("%s: %w", w.Name, err)
			}
			return nil
		})
	}
	var throughput [2]sweep.Throughput
	for i, goal := range []struct {
		prefixTokens int
		p90          float64
	}{{10_000, 2}, {50_000, 6}} {
		workers.Go(func() (err error) {
			throughput[i], err = sweep.MeasureThroughput(ctx, run, goal.prefixTokens, goal.p90)
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		return sweep.TierReport{}, err
	}
	return sweep.NewTierReport(throughput, shares, seeds), nil
}
