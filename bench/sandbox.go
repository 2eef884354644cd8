package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/headway-gateway/headway/bench/internal/claims"
	"github.com/headway-gateway/headway/bench/internal/pools"
	"github.com/headway-gateway/headway/bench/internal/sweep"
	"github.com/headway-gateway/headway/bench/internal/trace"
	"github.com/headway-gateway/headway/config"
)

// SandboxOptions set up Sandbox.
type SandboxOptions struct {
	// Config says where runsc, the agent and the state are. Its first template is claimed, or else a bare one.
	Config config.Config
	// Claims is the size of the pool and of the burst, and AtOnce the number of clients. Zeros mean 300 and 16.
	Claims, AtOnce int
	// Simulate compares ways to size a pool instead, which needs no sandbox. Traces are coding agents', to add to its workloads.
	Simulate bool
	Traces   []string
	// JSON prints the report as JSON instead of tables.
	JSON bool
	// Progress, if set, gets a line that is rewritten in place.
	Progress io.Writer
}

type sandboxReport struct {
	Note string `json:"note"`
	claims.Result
	Templates []claims.Cost `json:"templates"`
}

// Sandbox measures claims, starts and idle costs of real sandboxes, and prints the report. That needs root and runsc.
func Sandbox(ctx context.Context, out io.Writer, options SandboxOptions) error {
	progress, run := &progressLine{out: options.Progress}, options.measure
	switch {
	case options.Claims < 0 || options.AtOnce < 0:
		return errors.New("the numbers of claims and of clients must be more than 0")
	case options.Simulate:
		run = options.simulate
	case len(options.Traces) > 0:
		return errors.New("traces are only for the simulation")
	case options.Config.Sandboxes.Runtime != "gvisor":
		return errors.New("it measures only the runtime gvisor")
	}
	report, err := run(ctx, progress)
	if progress.show(""); err != nil {
		return err
	}
	return printReport(out, report, options.JSON)
}

func (o SandboxOptions) simulate(ctx context.Context, progress *progressLine) (fmt.Stringer, error) {
	traffics := pools.Generated(1)
	for _, path := range o.Traces {
		conversations, err := trace.ReadTurns(path)
		if err != nil {
			return nil, err
		}
		traffics = append(traffics, pools.Recorded(filepath.Base(path), conversations, 1)...)
	}
	return pools.Compare(ctx, traffics, func(done, of int) { progress.show(fmt.Sprintf("%d of %d", done, of)) })
}

func (o SandboxOptions) measure(ctx context.Context, progress *progressLine) (fmt.Stringer, error) {
	if err := os.MkdirAll(o.Config.StateDir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(o.Config.StateDir, "bench-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	trial := claims.Trial{Settings: o.Config.Sandboxes, StateDir: dir, Claims: cmp.Or(o.Claims, 300), AtOnce: cmp.Or(o.AtOnce, 16), Show: progress.show}
	if len(trial.Settings.Templates) == 0 {
		trial.Settings.Templates = []config.SandboxTemplate{{Name: "base"}}
	}
	report := sandboxReport{Note: "Real sandboxes under gVisor, claimed through the real gateway. Its clients share the machine."}
	if report.Result, err = trial.Run(ctx); err != nil {
		return nil, err
	}
	for _, template := range trial.Settings.Templates {
		cost, err := trial.Cost(ctx, template)
		if err != nil {
			return nil, fmt.Errorf("the template %s: %w", template.Name, err)
		}
		report.Templates = append(report.Templates, cost)
	}
	return report, nil
}

func (r sandboxReport) String() string {
	var t sweep.Table
	t.Printf("%s\n\n%s\tall, s\tp50, ms\tp99, ms\n", r.Note, r.Templates[0].Template)
	row := func(name, all string, times claims.Times) {
		t.Printf("%s\t%s\t%.1f\t%.1f\n", name, all, times.P50, times.P99)
	}
	row(fmt.Sprintf("%d claims, %d at a time, %d of them cold", r.Claims, r.AtOnce, r.Cold), fmt.Sprintf("%.2f", r.Burst.Seconds), r.Burst.Times)
	row("then a first command in each", fmt.Sprintf("%.2f", r.Commands.Seconds), r.Commands.Times)
	row("a lone claim, until its first output", "", r.FirstOutput)
	row("the proxy, while the pool fills", fmt.Sprintf("%.2f", r.FillSeconds), r.ProxyFilling)
	row("the proxy, once it is full", "", r.ProxyIdle)
	t.Printf("\nSustained: %.1f a second are started, claimed, used and destroyed.\n", r.Sustained)
	t.Printf("\ntemplate\tplatform\tcold start, ms\tits CPU\trestore, ms\tits CPU\tfaster by\tidle MB\tidle CPU, ms a second\n")
	for _, c := range r.Templates {
		restore := "\t\t"
		if c.Restored != nil {
			restore = fmt.Sprintf("%.0f\t%.0f\t%.0f%%", c.Restored.Wall, c.Restored.CPU, 100*c.Faster)
		}
		t.Printf("%s\t%s\t%.0f\t%.0f\t%s\t%.1f\t%.2f\n", c.Template, c.Platform, c.Cold.Wall, c.Cold.CPU, restore, c.IdleMegabytes, c.IdleCPU)
	}
	return t.String()
}
