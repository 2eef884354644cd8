package main

import (
	"errors"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/bench"
)

func newBenchTiers() *cobra.Command {
	var options bench.TiersOptions
	command := &cobra.Command{
		Use:   "tiers",
		Short: "Measure what KV cache tiers gain, and compare the gateway's use of them with Dynamo's",
		Long: `Simulate eight replicas with RAM, SSD and an object store below their GPUs.
First find the throughput at a TTFT target with and without those tiers, for prefixes of 10,000 and 50,000 tokens.
Then replay each trace at the peak of Dynamo's rule, in its best setting, on the same tiers.
It takes about ten CPU-minutes, and up to five more for each trace.`,
		Example: `  gateway bench tiers
  gateway bench tiers --trace mooncake-conversation.jsonl --trace coding-agents.jsonl.gz --json`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("seeds") && options.Seeds == 0 {
				return errors.New("--seeds must be more than 0")
			}
			options.Progress = progressOf(command)
			debug.SetGCPercent(200) // runs make much garbage
			return bench.Tiers(command.Context(), command.OutOrStdout(), options)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&options.Traces, "trace", nil, "a trace `FILE`: recorded, Mooncake's or coding agents', read up to 20000 requests; repeat for more (default: generated chats)")
	flags.IntVar(&options.Seeds, "seeds", 0, "take each figure as the mean of `N` runs (default 3)")
	flags.BoolVar(&options.JSON, "json", false, "print JSON")
	return command
}
