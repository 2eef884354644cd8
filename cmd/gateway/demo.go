package main

import (
	"errors"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/headway-gateway/headway/bench"
	"github.com/headway-gateway/headway/config"
)

func newDemo() *cobra.Command {
	var options bench.DemoOptions
	command := &cobra.Command{
		Use:   "demo",
		Short: "Race the gateway against round robin on simulated engines; needs nothing else",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if options.Duration <= 0 || options.Duration > time.Hour {
				return errors.New("--duration must be above zero and at most 1h")
			}
			if !command.Flags().Changed("listen") && !isFree(options.Listen) {
				options.Listen = "127.0.0.1:0"
			}
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			options.Redraw = isTerminal(command.OutOrStdout())
			return bench.Demo(ctx, command.OutOrStdout(), options)
		},
	}
	command.Flags().StringVar(&options.Listen, "listen", config.Default().Listen, "`ADDR` of the gateway to try; a free port if the default is taken")
	command.Flags().DurationVar(&options.Duration, "duration", 45*time.Second, "how long the load runs")
	return command
}

func isFree(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
