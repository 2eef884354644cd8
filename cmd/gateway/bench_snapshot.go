package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/bench"
	"github.com/headway-gateway/headway/config"
)

func newBenchSnapshot() *cobra.Command {
	var options bench.SnapshotOptions
	var file string
	command := &cobra.Command{
		Use:   "snapshot --config FILE",
		Short: "Time a pool's cold starts and restores",
		Long: `Wake a pool with launch.sandbox from zero, and time the first token: cold without a sandbox, cold in one, and restored.
It starts real replicas, one at a time, so it needs root, runsc and the pool's devices. It takes about nine cold starts.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if options.Rounds < 1 {
				return errors.New("--rounds must be more than 0")
			} else if options.Config, err = config.Load(file); err != nil {
				return err
			}
			options.Progress = progressOf(command)
			return untilInterrupted(command, bench.Snapshot, options)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&file, "config", "", "the configuration `FILE` that has the pool")
	flags.StringVar(&options.Pool, "pool", "", "its `NAME`, if several have a sandbox")
	flags.IntVar(&options.Rounds, "rounds", 3, "time each kind of start `N` times")
	flags.BoolVar(&options.JSON, "json", false, "print JSON")
	_ = command.MarkFlagRequired("config") // the flag exists
	return command
}
