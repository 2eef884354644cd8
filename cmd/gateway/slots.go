package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/admin"
	"github.com/headway-gateway/headway/internal/gateway"
	"github.com/headway-gateway/headway/internal/slots"
)

func newPurge() *cobra.Command {
	var r remote
	var all bool
	command := r.attach(&cobra.Command{
		Use:   "purge TENANT | --all",
		Short: "Delete a tenant's saved conversations from RAM, disk and the bucket",
		Long: `Delete a tenant's saved slots from every tier of a running gateway, and the prompts that it keeps for warming replicas.
The tenant need not be in the configuration any more. Gateways that share the bucket drop their saved slots within a minute.`,
		Args: cobra.MaximumNArgs(1),
		RunE: report(&r, func(command *cobra.Command, client admin.Client, args []string) (admin.Purged, error) {
			purge := admin.Purge{All: all}
			if len(args) > 0 {
				purge.Tenant = args[0]
			}
			if all == (purge.Tenant != "") {
				return admin.Purged{}, errors.New("name a tenant, or else give --all")
			}
			return client.Purge(command.Context(), purge)
		}, func(p *page, purged admin.Purged) {
			p.line("Saved slots deleted: %d. Prompts forgotten: %d.", purged.Files, purged.Prompts)
		}),
	})
	command.Flags().BoolVar(&all, "all", false, "those of all tenants, and of requests without one")
	return command
}

func serveNode(command *cobra.Command, c config.Config, signals <-chan os.Signal) error {
	_, stop, err := gateway.StartNode(c, gateway.Options{Log: command.ErrOrStderr()})
	if err == nil {
		<-signals
		stop()
	}
	return err
}

func showSlots(p *page, s slots.Status) {
	p.line("\nSAVED SLOTS\tFILES\tSIZE\tBUDGET\tTO COPY\tSTATE")
	for _, t := range s.Tiers {
		p.line("%s\t%d\t%d MiB\t%s\t%d\t%s", t.Name, t.Files, t.Bytes>>20, config.Size(t.MaxBytes).String(), t.Pending, cmp.Or(t.Problem, "ok"))
	}
	if len(s.Replicas) > 0 {
		p.line("\nREPLICA\tSAVES SLOTS\tWEIGHTS\tCACHE\tNOTE")
	}
	for _, r := range s.Replicas {
		saves := "no"
		if r.Active {
			saves = "yes"
		}
		p.line("%s\t%s\t%.19s\t%s\t%s", r.Name, saves, cmp.Or(r.Model, "-"), cmp.Or(r.Cache, "-"), cmp.Or(r.Problem, r.Hint, "-"))
	}
}
