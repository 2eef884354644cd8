package main

import (
	"errors"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/bench"
)

func newBenchAutoscale() *cobra.Command {
	var options bench.AutoscaleOptions
	command := &cobra.Command{
		Use:   "autoscale",
		Short: "Compare the gateway's scaler with an HPA, Knative's and llm-d's",
		Long: `Simulate 1 to 32 replicas that take 10 s or 100 s to start, and count the requests that miss their targets.
Each baseline is tuned to the GPU-hours that the gateway's scaler used.
It takes under a minute on the generated load, and about ten CPU-minutes for 40 copies of an hour's trace.`,
		Example: `  gateway bench autoscale
  gateway bench autoscale --trace azure-code.csv --trace azure-conversation.csv --json
  gateway bench autoscale --trace mine.jsonl --copies 1`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("copies") && options.Copies == 0 {
				return errors.New("--copies must be more than 0")
			}
			options.Progress = progressOf(command)
			debug.SetGCPercent(200) // runs make much garbage
			return bench.Autoscale(command.Context(), command.OutOrStdout(), options)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&options.Traces, "trace", nil, "a trace `FILE`: recorded, Mooncake's or Azure's, read up to 20000 requests; repeat for more (default: a generated load)")
	flags.IntVar(&options.Copies, "copies", 0, "lay `N` copies of each trace over each other (default 40)")
	flags.BoolVar(&options.JSON, "json", false, "print JSON")
	return command
}
