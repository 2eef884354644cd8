package bench

import (
	"context"
	"encoding/json"
	"io"

	"github.com/headway-gateway/headway/bench/internal/sharing"
	"github.com/headway-gateway/headway/bench/internal/sweep"
)

// TenantsOptions set up Tenants.
type TenantsOptions struct {
	Fleet Fleet
	// JSON prints the report as JSON instead of tables.
	JSON bool
	// Progress, if set, gets a line that is rewritten in place.
	Progress io.Writer
}

type tenantsReport struct {
	Note      string              `json:"note"`
	Isolation []sharing.Isolation `json:"isolation"`
	Shares    [][]sharing.Share   `json:"shares"`
}

// Tenants measures how tenants share an overloaded fleet of simulated engines, and prints the report.
func Tenants(ctx context.Context, out io.Writer, options TenantsOptions) error {
	const seed = 1
	fleet, err := options.Fleet.specs()
	if err != nil {
		return err
	}
	progress := &progressLine{out: options.Progress}
	step := func(what string, do func()) {
		if ctx.Err() == nil {
			progress.show(what)
			do()
		}
	}
	report := tenantsReport{Note: "Simulated engines, with the gateway's real queue and routing code."}
	capacity := map[sharing.Shape]float64{}
	for _, shape := range sharing.Shapes {
		step("finding the capacity for "+shape.Name, func() { capacity[shape] = sharing.Capacity(fleet, shape) })
	}
	for _, shape := range sharing.Shapes {
		step("flooding with "+shape.Name, func() {
			report.Isolation = append(report.Isolation, sharing.MeasureIsolation(fleet, capacity, shape, seed))
		})
	}
	chat, documents, reasoning := sharing.Shapes[0], sharing.Shapes[1], sharing.Shapes[2]
	for _, tenants := range [][]sharing.Share{
		{{Shape: chat, Weight: 1}, {Shape: chat, Weight: 2}, {Shape: chat, Weight: 4}},
		{{Shape: chat, Weight: 1}, {Shape: documents, Weight: 2}, {Shape: reasoning, Weight: 4}},
		{{Shape: chat, Weight: 4}, {Shape: documents, Weight: 2}, {Shape: reasoning, Weight: 1}},
	} {
		step("dividing the fleet", func() { report.Shares = append(report.Shares, sharing.MeasureShares(fleet, capacity, tenants, seed)) })
	}
	if progress.show(""); ctx.Err() != nil {
		return ctx.Err()
	} else if options.JSON {
		return json.NewEncoder(out).Encode(report)
	}
	_, err = io.WriteString(out, report.String())
	return err
}

func (r tenantsReport) String() string {
	var t sweep.Table
	t.Printf("%s\n\nA quiet tenant's p90 TTFT, in seconds, while another sends ten times the fleet's capacity\n", r.Note)
	t.Printf("flood\tprompt\toutput\talone\tflooded\trise\tone prefill\trefused\twithout tenants\n")
	for _, i := range r.Isolation {
		t.Printf("%s\t%d\t%d\t%.3f\t%.3f\t%.3f\t%.3f\t%d\t%.1f\n",
			i.Flood.Name, i.Flood.Prompt, i.Flood.Output, i.Alone, i.Flooded, i.Flooded-i.Alone, i.Prefill, i.Refused, i.Unshared)
	}
	t.Printf("\nShares of engine time, among three tenants that all have a backlog\n")
	t.Printf("run\trequests\tweight\tdue\tgot\toff by\n")
	for run, shares := range r.Shares {
		for _, s := range shares {
			t.Printf("%d\t%s\t%d\t%.1f%%\t%.1f%%\t%+.1f%%\n", run+1, s.Name, s.Weight, 100*s.Due, 100*s.Got, 100*(s.Got/s.Due-1))
		}
	}
	return t.String()
}
