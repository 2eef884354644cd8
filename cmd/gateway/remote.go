package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/internal/admin"
)

// A remote is what the commands share that talk to a running gateway.
type remote struct {
	settings
	asJSON bool
}

func (r *remote) attach(command *cobra.Command) *cobra.Command {
	r.addLocationFlags(command.PersistentFlags())
	command.PersistentFlags().BoolVar(&r.asJSON, "json", false, "print JSON")
	return command
}

// report makes a command of a call, and of a way to show its answer to people.
func report[T any](r *remote, call func(*cobra.Command, admin.Client, []string) (T, error), show func(*page, T)) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		c, err := r.locate(command.Flags())
		if err != nil {
			return err
		}
		// Reading works without the token on loopback, so its absence matters only if the call fails.
		token, tokenErr := admin.ReadToken(c.StateDir)
		answer, err := call(command, admin.Client{Address: c.Admin, Token: token}, args)
		switch {
		case err != nil && tokenErr != nil && strings.Contains(err.Error(), "token"):
			return fmt.Errorf("cannot read the admin token; give the gateway's --state-dir or --config: %w", tokenErr)
		case err != nil:
			return err
		case r.asJSON:
			return json.NewEncoder(command.OutOrStdout()).Encode(answer)
		}
		var p page
		show(&p, answer)
		return p.print(command.OutOrStdout())
	}
}

// A page is lines of text, and tables that are aligned by their tabs.
type page struct{ strings.Builder }

// line adds one. No text in its arguments can steer the terminal or break a table.
func (p *page) line(format string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			quoted := strconv.QuoteToGraphic(text)
			args[i] = strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
		}
	}
	fmt.Fprintf(&p.Builder, format+"\n", args...)
}

func (p *page) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(table, p.String()) // Flush reports any error
	return table.Flush()
}

func percent(share *float64) string {
	if share == nil {
		return "unknown"
	}
	return fmt.Sprintf("%.0f%%", 100**share)
}
