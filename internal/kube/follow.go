package kube

import (
	"context"
	"reflect"
	"time"

	"github.com/headway-gateway/headway/internal/kube/plan"
	"github.com/headway-gateway/headway/internal/routes"
)

// follow makes a plan after each burst of changes, and puts it in force.
func (c *Cluster) follow(ctx context.Context) {
	var table *routes.Table
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.store.changed:
		}
		began := time.Now()
		// Only the first table waits for Secrets.
		if next := c.replan(ctx, table); next != nil && (table != nil || !next.Waiting) {
			if c.role != "control" && !reflect.DeepEqual(table, next.Table) {
				c.publish(next.Table)
			}
			table = next.Table
			c.current.Store(next)
			if c.writer != nil {
				c.writer.planned.raise()
			}
		}
		// Resting after a plan, not before, lets a lone change through at once. Slow plans earn a longer rest.
		sleep(ctx, min(max(c.pace.gather, 2*time.Since(began)), 10*c.pace.gather))
	}
}

// replan returns nil until the first full listing.
func (c *Cluster) replan(ctx context.Context, previous *routes.Table) *plan.Plan {
	settings, s := c.currentSettings(), c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	var named map[plan.Name]bool
	if s.latest != nil {
		named = s.latest.Secrets
	}
	c.watchOnly(ctx, s, scopesFor(c.role, settings, named))
	objects, complete := s.gather()
	if !complete && s.latest == nil {
		return nil
	}
	s.latest = plan.Build(settings, objects, previous)
	c.watchOnly(ctx, s, scopesFor(c.role, settings, s.latest.Secrets))
	return s.latest
}

// watchOnly starts and stops watches. The store's lock must be held.
func (c *Cluster) watchOnly(ctx context.Context, s *store, scopes map[scope]bool) {
	for scope, shelf := range s.shelves {
		if !scopes[scope] {
			shelf.stop()
			delete(s.shelves, scope)
		}
	}
	for scope := range scopes {
		if s.shelves[scope] == nil {
			ctx, stop := context.WithCancel(ctx)
			s.shelves[scope] = &shelf{scope: scope, store: s, stop: stop}
			w := &watcher{scope: scope, sink: s.shelves[scope], cluster: c}
			c.running.Go(func() { w.run(ctx) })
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
