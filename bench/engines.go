package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/headway-gateway/headway/bench/internal/simengine"
	"github.com/headway-gateway/headway/bench/internal/sweep"
)

const defaultReplicas, maxReplicas = 8, 1000

// Engines runs simulated engines on loopback until ctx ends, and prints their URLs, one a line.
func Engines(ctx context.Context, out io.Writer, fleet Fleet) error {
	specs, err := fleet.specs()
	if err != nil {
		return err
	}
	for i, spec := range specs {
		engine, err := simengine.Serve(spec, uint64(i))
		if err != nil {
			return err
		}
		defer engine.Close()
		if _, err := fmt.Fprintln(out, engine.URL); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

func (f Fleet) specs() ([]simengine.Spec, error) {
	if f.Replicas < 0 || f.Replicas > maxReplicas {
		return nil, fmt.Errorf("--replicas must be from 1 to %d", maxReplicas)
	} else if f.Replicas == 1 && f.Kind == "mixed" {
		return nil, errors.New("a mixed fleet needs at least 2 --replicas")
	}
	return sweep.Specs(cmp.Or(f.Kind, sweep.Fleets[0]), cmp.Or(f.Timing, sweep.Timings[0]), cmp.Or(f.Replicas, defaultReplicas))
}
