package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/internal/admin"
	"github.com/headway-gateway/headway/internal/fleet"
)

// replicasCommand is the state that `replicas` shares with its subcommands.
type replicasCommand struct {
	settings
	asJSON bool
}

func newReplicas() *cobra.Command {
	var r replicasCommand
	command := &cobra.Command{
		Use:   "replicas",
		Short: "List, add and remove a running gateway's replicas",
		Long:  "List a running gateway's replicas. Those added or removed here stay so until it restarts.",
		Args:  cobra.NoArgs,
		RunE: r.run(func(command *cobra.Command, client admin.Client, _ []string) ([]fleet.Status, error) {
			list, err := client.Replicas(command.Context())
			return list.Replicas, err
		}),
	}
	r.addLocationFlags(command.PersistentFlags())
	command.PersistentFlags().BoolVar(&r.asJSON, "json", false, "print JSON")
	command.AddCommand(r.newAdd(), &cobra.Command{
		Use:   "remove NAME|URL",
		Short: "Send a replica no more requests; those in flight finish",
		Args:  cobra.ExactArgs(1),
		RunE: r.run(func(command *cobra.Command, client admin.Client, args []string) ([]fleet.Status, error) {
			status, err := client.Remove(command.Context(), args[0])
			return []fleet.Status{status}, err
		}),
	})
	return command
}

func (r *replicasCommand) newAdd() *cobra.Command {
	var replica admin.NewReplica
	var keyEnv string
	command := &cobra.Command{
		Use:   "add URL",
		Short: "Add a replica",
		Args:  cobra.ExactArgs(1),
		RunE: r.run(func(command *cobra.Command, client admin.Client, args []string) (_ []fleet.Status, err error) {
			if replica.Key, err = keyFromEnv(keyEnv); err == nil && replica.CAFile != "" {
				replica.CAFile, err = filepath.Abs(replica.CAFile)
			}
			if err != nil {
				return nil, err
			}
			replica.URL = args[0]
			status, err := client.Add(command.Context(), replica)
			return []fleet.Status{status}, err
		}),
	}
	command.Flags().StringVar(&replica.Pool, "pool", "", "the pool's `NAME`, if there are several")
	command.Flags().StringVar(&keyEnv, "key-env", "", "`NAME` of the environment variable that holds its key")
	command.Flags().StringVar(&replica.CAFile, "ca-file", "", "`FILE` of certificate authorities to trust for it")
	return command
}

func (r *replicasCommand) run(call func(*cobra.Command, admin.Client, []string) ([]fleet.Status, error)) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		c, err := r.load(command.Flags())
		if err != nil {
			return err
		}
		// Listing works without the token on loopback, so its absence matters only if the call fails.
		token, tokenErr := admin.ReadToken(c.StateDir)
		replicas, err := call(command, admin.Client{Address: c.Admin, Token: token}, args)
		switch {
		case err != nil && tokenErr != nil && strings.Contains(err.Error(), "token"):
			return fmt.Errorf("cannot read the admin token; give the gateway's --state-dir or --config: %w", tokenErr)
		case err != nil:
			return err
		case r.asJSON:
			return json.NewEncoder(command.OutOrStdout()).Encode(admin.ReplicaList{Replicas: replicas})
		}
		return printReplicas(command.OutOrStdout(), replicas)
	}
}

func printReplicas(out io.Writer, replicas []fleet.Status) error {
	size := func(n int) string {
		if n == 0 {
			return "unknown"
		}
		return strconv.Itoa(n)
	}
	var rows, notes strings.Builder
	rows.WriteString("REPLICA\tPOOL\tENGINE\tSTATE\tIN FLIGHT\tKV USE\tCONTEXT\tMODELS\n")
	for _, s := range replicas {
		usage := "unknown"
		if s.KVUsage != nil {
			usage = fmt.Sprintf("%.0f%%", 100**s.KVUsage)
		}
		fmt.Fprintf(&rows, "%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n", s.Name, s.Pool, cmp.Or(s.Engine, "unknown"), s.State,
			s.InFlight, usage, size(s.ContextTokens), printable(strings.Join(s.Models, ", ")))
		if s.Problem != "" {
			fmt.Fprintf(&notes, "%s: %s\n", s.Name, printable(s.Problem))
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(table, rows.String()+notes.String()) // Flush reports any error
	return table.Flush()
}

// printable keeps a backend's text from steering the terminal.
func printable(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
