package main

import (
	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/bench"
)

func newBenchAdmission() *cobra.Command {
	var options bench.AdmissionOptions
	command := &cobra.Command{
		Use:   "admission",
		Short: "Time the admission core on a large fleet, in memory",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			options.Progress = progressOf(command)
			return bench.Admission(command.Context(), command.OutOrStdout(), options)
		},
	}
	command.Flags().IntVar(&options.Nodes, "nodes", 256_000, "`N` nodes of four chips; the workloads follow")
	command.Flags().BoolVar(&options.JSON, "json", false, "print JSON")
	return command
}
