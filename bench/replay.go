package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/headway-gateway/headway/bench/internal/replay"
	"github.com/headway-gateway/headway/bench/internal/rig"
	"github.com/headway-gateway/headway/bench/internal/simengine"
	"github.com/headway-gateway/headway/bench/internal/sweep"
	"github.com/headway-gateway/headway/bench/internal/trace"
	"github.com/headway-gateway/headway/internal/upstream"
	"github.com/headway-gateway/headway/router"
)

type replayReport struct {
	Note     string        `json:"note"`
	Measured trace.Summary `json:"measured"`
	// Simulated is the simulator's result for the same load, if the engines were simulated.
	Simulated    *trace.Summary `json:"simulated,omitempty"`
	FirstRefusal string         `json:"first_refusal,omitempty"`
}

func replayCell(ctx context.Context, cell *sweep.Cell, options RoutingOptions, progress *progressLine) (report replayReport, err error) {
	const seed = 1
	report.Note = fmt.Sprintf("%s at %v %s, in real time", cell.Workload.Name, options.Load, cell.Workload.Unit)
	target := replay.Target{Model: cmp.Or(options.Model, simengine.Model)}
	if options.URL != "" {
		server, err := upstream.NewTarget(options.URL, options.Key, "")
		if err != nil {
			return report, fmt.Errorf("--url: %w", err)
		}
		target.URL, target.Key = server.URL(), server.Key
		report.Note += ", against " + target.URL
	} else {
		simulated := cell.Simulate(options.Load, seed)
		r, err := rig.Start(cell.Specs, router.LearnedTTFT, rig.AnyPort)
		if err != nil {
			return report, err
		}
		defer r.Close()
		target.URL, report.Simulated = r.URL(), &simulated
		report.Note += fmt.Sprintf(", through the real gateway to %d simulated engines (%s fleet, %s timing)", len(cell.Specs), cell.Fleet, cell.Timing)
	}

	var results []trace.Result
	load, until := cell.Workload.At(options.Load, seed)
	count := load.Count()
	replay.Run(ctx, target, load, until, func(result trace.Result, refusal error) {
		if results = append(results, result); refusal != nil && report.FirstRefusal == "" {
			report.FirstRefusal = refusal.Error()
		}
		progress.show(fmt.Sprintf("%d of at most %d requests done", len(results), count))
	})
	slices.SortFunc(results, func(a, b trace.Result) int { return cmp.Compare(a.SentAt, b.SentAt) })
	if report.Measured = trace.Summarize(results[len(results)/10:]); ctx.Err() == nil && report.Measured.Refused == report.Measured.Requests {
		return report, fmt.Errorf("every request failed, the first with: %s", report.FirstRefusal)
	}
	return report, ctx.Err()
}

func (r replayReport) String() string {
	var t sweep.Table
	t.Printf("%s.\nTimes are in seconds, without the first tenth. A replay sees the TTFT of streamed requests only.\n\n", r.Note)
	t.Printf("\trequests\tmean TTFT\tp50\tp90\tp99\tend to end\ttoken gap\tcache hits\trefused\n")
	row := func(name string, s trace.Summary) {
		t.Printf("%s\t%d\t%.3f\t%.3f\t%.2f\t%.2f\t%.1f\t%.3f\t%.0f%%\t%d\n",
			name, s.Requests, s.Mean, s.P50, s.P90, s.P99, s.EndToEnd, s.TokenGap, 100*s.CacheHits, s.Refused)
	}
	if row("measured", r.Measured); r.Simulated != nil {
		row("simulator", *r.Simulated)
	}
	if r.FirstRefusal != "" {
		t.Printf("\nThe first refusal: %s\n", r.FirstRefusal)
	}
	return t.String()
}
