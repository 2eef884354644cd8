package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/headway-gateway/headway/bench/internal/starts"
	"github.com/headway-gateway/headway/bench/internal/sweep"
	"github.com/headway-gateway/headway/config"
)

// SnapshotOptions set up Snapshot.
type SnapshotOptions struct {
	// Config has the pool to start, which needs launch.sandbox and models. Pool names it, if there are several.
	Config config.Config
	Pool   string
	// Rounds is how often each kind of start is timed. Zero means 3.
	Rounds int
	// JSON prints the report as JSON instead of tables.
	JSON bool
	// Progress, if set, gets a line that is rewritten in place.
	Progress io.Writer
}

type snapshotReport struct {
	Note  string        `json:"note"`
	Short starts.Result `json:"shortPrompt"`
	// Prefix is there if the pool has launch.warmUp.
	Prefix *starts.Result `json:"warmPrefix,omitempty"`
}

// Snapshot times a pool's real replicas from the request that wakes it to the first token, started cold and
// restored, and prints the report. It needs root and runsc.
func Snapshot(ctx context.Context, out io.Writer, options SnapshotOptions) error {
	pool, err := options.pool()
	if err != nil {
		return err
	} else if err := os.MkdirAll(options.Config.StateDir, 0o700); err != nil {
		return err
	}
	// The disk is the one that snapshots would be on, and the gateway's own are left alone.
	dir, err := os.MkdirTemp(options.Config.StateDir, "bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	progress := &progressLine{out: options.Progress}
	defer progress.show("")

	trial := starts.Trial{Pool: pool, StateDir: dir, Rounds: cmp.Or(options.Rounds, 3), Show: progress.show}
	report := snapshotReport{Note: "Real replicas, woken from zero by a request through the real gateway. Files are in the page cache."}
	if report.Short, err = trial.Run(ctx, ""); err != nil {
		return err
	}
	if len(pool.Launch.WarmUp) > 0 {
		result, err := trial.Run(ctx, pool.Launch.WarmUp[0])
		if report.Prefix = &result; err != nil {
			return err
		}
	}
	if progress.show(""); options.JSON {
		return json.NewEncoder(out).Encode(report)
	}
	_, err = io.WriteString(out, report.String())
	return err
}

func (o SnapshotOptions) pool() (config.Pool, error) {
	pools := slices.DeleteFunc(slices.Clone(o.Config.Pools), func(p config.Pool) bool {
		return len(p.Launch.Sandbox.Files) == 0 || o.Pool != "" && p.Name != o.Pool
	})
	switch {
	case o.Rounds < 0:
		return config.Pool{}, errors.New("rounds must be more than 0")
	case len(pools) == 0 && o.Pool != "":
		return config.Pool{}, fmt.Errorf("there is no pool named %q with launch.sandbox", o.Pool)
	case len(pools) == 0:
		return config.Pool{}, errors.New("no pool has launch.sandbox")
	case len(pools) > 1:
		return config.Pool{}, errors.New("several pools have launch.sandbox; name one")
	case len(pools[0].Models) == 0:
		return config.Pool{}, fmt.Errorf("the pool %s needs models, by which a request wakes it", pools[0].Name)
	}
	return pools[0], nil
}

func (r snapshotReport) String() string {
	var t sweep.Table
	show := func(title string, r starts.Result) {
		t.Printf("\n%s\nstart\tmedian\tfastest\tslowest\ta restore is below it by\n", title)
		row := func(name string, times starts.Times, gain string) {
			t.Printf("%s\t%.2f\t%.2f\t%.2f\t%s\n", name, times.Median, slices.Min(times.Rounds), slices.Max(times.Rounds), gain)
		}
		row("cold, unsandboxed", r.Plain, fmt.Sprintf("%.1f%%", 100*r.BelowPlain))
		row("cold, sandboxed", r.Sandboxed, fmt.Sprintf("%.1f%%", 100*r.BelowSandboxed))
		row("restored", r.Restored, "")
		t.Printf("The snapshot has %d MiB.\n", r.SnapshotBytes>>20)
	}
	t.Printf("%s\n", r.Note)
	show("Seconds to the first token of a short prompt", r.Short)
	if r.Prefix != nil {
		show("The same under the first prompt of launch.warmUp, which only the snapshot has cached", *r.Prefix)
	}
	return t.String()
}
