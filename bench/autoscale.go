package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/headway-gateway/headway/bench/internal/scaling"
	"github.com/headway-gateway/headway/bench/internal/trace"
)

// AutoscaleOptions set up Autoscale. The zero value is a small generated load.
type AutoscaleOptions struct {
	// Traces are files to replay. The first 20,000 requests of each are read.
	Traces []string
	// Copies is how many of each trace are laid over each other, by default 40.
	Copies int
	// JSON prints the report as JSON instead of tables.
	JSON bool
	// Progress, if set, gets a line that is rewritten in place.
	Progress io.Writer
}

// Autoscale compares the gateway's scaler with others on simulated engines, and prints the report.
func Autoscale(ctx context.Context, out io.Writer, options AutoscaleOptions) error {
	traffics, err := options.traffics()
	if err != nil {
		return err
	}
	const runsPerTraffic = 35
	progress, runs := &progressLine{out: options.Progress}, 0
	progress.show("starting")
	report, err := scaling.Compare(ctx, traffics, func() {
		runs++
		progress.show(fmt.Sprintf("%d runs done, of about %d", runs, max(runs, runsPerTraffic*len(traffics))))
	})
	if progress.show(""); err != nil {
		return err
	}
	return printReport(out, report, options.JSON)
}

func (o AutoscaleOptions) traffics() (all []scaling.Traffic, err error) {
	const generatedSeconds, requests, defaultCopies, mostCopies = 1200, 20_000, 40, 100
	switch {
	case o.Copies < 0 || o.Copies > mostCopies:
		return nil, fmt.Errorf("--copies must be from 1 to %d", mostCopies)
	case len(o.Traces) == 0 && o.Copies > 0:
		return nil, errors.New("--copies needs --trace")
	case len(o.Traces) == 0:
		return []scaling.Traffic{scaling.Generated(generatedSeconds)}, nil
	}
	for _, path := range o.Traces {
		workload, err := trace.Read(path, requests)
		if err != nil {
			return nil, err
		}
		traffic, err := scaling.Overlaid(workload, cmp.Or(o.Copies, defaultCopies))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = append(all, traffic)
	}
	return all, nil
}
