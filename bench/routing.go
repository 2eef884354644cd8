package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headway-gateway/headway/bench/internal/sweep"
	"github.com/headway-gateway/headway/bench/internal/trace"
)

// Fleet describes simulated engines. The zero value is eight of them.
type Fleet struct {
	Replicas int
	// Kind is "even" or "mixed", and Timing "linear" or "curved". Left empty, a sweep tries both and
	// anything else takes the first.
	Kind, Timing string
}

// RoutingOptions set up Routing. The zero value sweeps generated chats.
type RoutingOptions struct {
	Fleet Fleet
	// Traces are files to replay.
	Traces []string
	// Requests bounds how many are read from each trace, or generated.
	Requests int
	// Unstreamed sends every request without streaming.
	Unstreamed bool
	// Seeds is how many runs each figure of a sweep is the mean of, by default 3.
	Seeds int
	// Chart, if set, is the file that gets a sweep's chart, as SVG.
	Chart string

	// Load, if set, replaces the sweep by one replay in real time at that level. It goes to URL, or
	// else through the real gateway to simulated engines, and is then shown beside the simulator's result.
	Load float64
	// URL is an OpenAI-style server, Model what to ask it for, and Key its key.
	URL, Model, Key string

	// JSON prints the report as JSON instead of tables.
	JSON bool
	// Progress, if set, gets a line that is rewritten in place.
	Progress io.Writer
}

// Routing measures routing on a load, and prints the report. If ctx ends during a replay in real time,
// the report is of the requests that had ended.
func Routing(ctx context.Context, out io.Writer, options RoutingOptions) error {
	if err := options.check(); err != nil {
		return err
	}
	cells, err := options.cells()
	if err != nil {
		return err
	}
	progress := &progressLine{out: options.Progress}
	var report fmt.Stringer
	if options.Load > 0 {
		report, err = replayCell(ctx, cells[0], options, progress)
	} else {
		report, err = sweepCells(ctx, cells, options.Chart, progress)
	}
	if progress.show(""); err != nil {
		return err
	}
	return printReport(out, report, options.JSON)
}

func (o RoutingOptions) check() error {
	const maxRequests, maxSeeds = 1_000_000, 100
	switch {
	case o.Requests < 0 || o.Requests > maxRequests:
		return fmt.Errorf("--requests must be from 1 to %d", maxRequests)
	case o.Seeds < 0 || o.Seeds > maxSeeds:
		return fmt.Errorf("--seeds must be from 1 to %d", maxSeeds)
	case o.Load != 0 && !(o.Load >= 1e-3 && o.Load <= 1e6):
		return errors.New("--load must be from 0.001 to 1000000")
	case o.URL != "" && (o.Load == 0 || o.Model == ""):
		return errors.New("--url needs --model, and --load; for a trace, 1 is its own speed")
	case o.URL != "" && o.Fleet != Fleet{}:
		return errors.New("--replicas, --fleet and --timing describe simulated engines, so they do not go with --url")
	case o.URL == "" && o.Model+o.Key != "":
		return errors.New("--model and --key-env need --url")
	case o.Load > 0 && (len(o.Traces) > 1 || o.Seeds > 0 || o.Chart != ""):
		return errors.New("--load makes one run, so it takes one --trace, and neither --seeds nor --chart")
	case o.Chart != "":
		return checkChart(o.Chart, o.Traces)
	}
	return nil
}

// checkChart fails now rather than after minutes, and leaves no file behind.
func checkChart(path string, traces []string) error {
	existing, missing := os.Stat(path)
	for _, name := range traces {
		if info, err := os.Stat(name); err == nil && missing == nil && os.SameFile(info, existing) {
			return fmt.Errorf("--chart would overwrite the trace %s", name)
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return fmt.Errorf("--chart: %w", err)
	}
	_ = file.Close()
	if _, err := os.Readlink(path); missing != nil && err != nil { // a link to a new file stays
		return os.Remove(path)
	}
	return nil
}

func (o RoutingOptions) workloads() (workloads []trace.Workload, err error) {
	// A shorter run would end before a fleet near its peak has settled.
	const perReplica, most = 1500, 50_000
	workloads = []trace.Workload{trace.Generated(cmp.Or(o.Requests, min(perReplica*cmp.Or(max(o.Fleet.Replicas, 0), defaultReplicas), most)))}
	if len(o.Traces) > 0 {
		workloads = make([]trace.Workload, len(o.Traces))
	}
	for i, path := range o.Traces {
		if workloads[i], err = trace.Read(path, cmp.Or(o.Requests, 20_000)); err != nil {
			return nil, err
		}
		// The chart has a panel for each name.
		for slices.ContainsFunc(workloads[:i], func(w trace.Workload) bool { return w.Name == workloads[i].Name }) {
			workloads[i].Name += fmt.Sprintf(" (%d)", i+1)
		}
	}
	return workloads, nil
}

func (o RoutingOptions) cells() (cells []*sweep.Cell, err error) {
	workloads, err := o.workloads()
	if err != nil {
		return nil, err
	}
	kinds := oneOrAll(o.Fleet.Kind, sweep.Fleets)
	if o.Fleet.Replicas == 1 {
		kinds = kinds[:1] // one engine makes no mix
	}
	for _, workload := range workloads {
		if o.Unstreamed {
			workload = workload.Unstreamed()
		}
		for _, kind := range kinds {
			for _, timing := range oneOrAll(o.Fleet.Timing, sweep.Timings) {
				specs, err := Fleet{o.Fleet.Replicas, kind, timing}.specs()
				if err != nil {
					return nil, err
				}
				cells = append(cells, &sweep.Cell{Workload: workload, Fleet: kind, Timing: timing, Specs: specs, Seeds: cmp.Or(o.Seeds, 3)})
			}
		}
	}
	return cells, nil
}

func oneOrAll(chosen string, all []string) []string {
	if chosen != "" {
		return []string{chosen}
	}
	return all
}

func sweepCells(ctx context.Context, cells []*sweep.Cell, chart string, progress *progressLine) (report sweep.Report, err error) {
	results := make([]sweep.Result, len(cells))
	var mu sync.Mutex
	var runs, done int
	count := func(n *int) {
		mu.Lock()
		defer mu.Unlock()
		*n++
		progress.show(fmt.Sprintf("%d of %d cells done, after %d runs", done, len(cells), runs))
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, cell := range cells {
		cell.Ran = func() { count(&runs) }
		workers.Go(func() (err error) {
			defer count(&done)
			if results[i], err = cell.Sweep(ctx); err != nil {
				return fmt.Errorf("%s: %w", cell.Workload.Name, err)
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return report, err
	}
	if report = sweep.NewReport(results, cells[0].Seeds); chart != "" {
		err = os.WriteFile(chart, []byte(report.Chart()), 0o644)
	}
	return report, err
}
