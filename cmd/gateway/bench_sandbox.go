package main

import (
	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/bench"
	"github.com/headway-gateway/headway/config"
)

func newBenchSandbox() *cobra.Command {
	options := bench.SandboxOptions{Config: config.Default()}
	var file string
	command := &cobra.Command{
		Use:   "sandbox",
		Short: "Time claims of sandboxes, their starts and their restores",
		Long: `Fill a warm pool and claim all of it at once. Then time each template's starts, and weigh its idle sandboxes.
It needs root, runsc and 15 MB for each claim, and takes a few minutes.

With --simulate, compare sizing a pool from tool calls with sizing it from the claim rate. That starts no sandbox.`,
		Example: `  gateway bench sandbox
  gateway bench sandbox --config headway.yaml --claims 50
  gateway bench sandbox --simulate`,
		Args:    cobra.NoArgs,
		PreRunE: refuseZeros,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if file != "" {
				if options.Config, err = config.Load(file); err != nil {
					return err
				}
			}
			options.Progress = progressOf(command)
			return untilInterrupted(command, bench.Sandbox, options)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&file, "config", "", "a configuration `FILE` with templates, of which the first is claimed (default: a bare one)")
	flags.IntVar(&options.Claims, "claims", 300, "keep `N` warm, and claim them")
	flags.IntVar(&options.AtOnce, "at-once", 16, "claim with `N` clients")
	flags.BoolVar(&options.Simulate, "simulate", false, "compare ways to size a pool instead")
	flags.StringArrayVar(&options.Traces, "trace", nil, "add a coding agents' trace `FILE` to the simulation")
	flags.BoolVar(&options.JSON, "json", false, "print JSON")
	for _, name := range []string{"config", "claims", "at-once"} {
		command.MarkFlagsMutuallyExclusive("simulate", name)
	}
	return command
}
