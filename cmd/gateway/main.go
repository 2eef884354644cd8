// Command gateway is Headway, an inference gateway for self-hosted model servers.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

func main() {
	if err := newRoot().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "gateway",
		Short: "Headway sends each OpenAI-style request where its first token will come soonest",

		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	snapshots := newSnapshots()
	snapshots.AddCommand(newGKESnapshots())
	root.AddCommand(newServe(), newDemo(), newCheck(), newEnvoyBootstrap(), newStatus(), newExplain(), newReplicas(), newDrain(), newPurge(), newPolicy(), snapshots, newJobs(), newPlan(), newBench())
	return root
}
