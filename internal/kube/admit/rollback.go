package admit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// refusalPatience lets the scheduler try again a few times, since its view may lag behind ours.
	refusalPatience = 10 * time.Second
	// mostRefusedWrites in a row give a grant up.
	mostRefusedWrites = 5
)

// checkProgress rolls back a gang that would otherwise hold room for pods that do not all start.
func (c *Controller) checkProgress(now time.Time, g *gang) {
	timeout := c.settings.Cluster.BindTimeout
	isPast := func(deadline time.Time) bool {
		if now.Before(deadline) {
			c.touchAt(g, deadline)
		}
		return !now.Before(deadline)
	}
	var reason string
	var refusing []string
	someBound := slices.ContainsFunc(g.placed, func(p *pod) bool { return p.Spec.NodeName != "" })
	for _, p := range g.placed {
		switch {
		case p.Spec.NodeName != "" || g.kind == singleGang && g.owner() == nil: // nothing would make that one again
		case !p.refused.IsZero() && isPast(p.refused.Add(min(refusalPatience, timeout))):
			if reason = cmp.Or(reason, p.refusal()); p.node() != "" && !p.companion {
				refusing = append(refusing, p.node())
			}
		case someBound && isPast(latest(p.letGo, g.progressed).Add(timeout)):
			reason = cmp.Or(reason, fmt.Sprintf("the pod %s was not bound within %v of the others", p.Name, timeout))
		}
	}
	switch {
	case reason != "":
	case g.post.refusals >= mostRefusedWrites:
		reason = g.post.refusal
	case g.job != nil && g.isRecorded() && !g.begun && !g.isComplete() && isPast(g.progressed.Add(timeout)):
		reason = fmt.Sprintf("only %d of its %d pods were created within %v", len(g.gated), g.wanted, timeout)
	default:
		c.checkSeats(now, g)
		return
	}
	g.post.refusals = 0
	c.setBack(now, g, reason, refusing)
	c.stop(now, g, "RolledBack", reason)
}

// checkSeats starts the gang over if a pod that it needs has nowhere to go.
func (c *Controller) checkSeats(now time.Time, g *gang) {
	unseated := len(g.gated) - len(slices.DeleteFunc(slices.Clone(g.gated), func(p *pod) bool { return !p.companion }))
	if !g.begun || unseated == 0 || g.post.inFlight > 0 {
		return
	}
	vacancies := g.vacancies()
	if at := slices.IndexFunc(vacancies[:min(unseated, len(vacancies))], c.refuses(g)); at >= 0 {
		c.stop(now, g, "Restarting", fmt.Sprintf("the node %s can no longer take its member", vacancies[at]))
	} else if unseated > len(vacancies) && len(g.seats) < g.members {
		c.stop(now, g, "Restarting", fmt.Sprintf("it has %d members and seats for %d", g.members, len(g.seats)))
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// A setback keeps what was rolled back from being tried at once in the same way.
type setback struct {
	count  int
	reason string
	// Until then those nodes are avoided, or if there are none the gang is held back.
	until time.Time
	nodes []string
}

// lineage is the same for a pod and those that replace it.
func (g *gang) lineage() string {
	if owner := g.owner(); owner != nil && g.kind == singleGang {
		return string(owner.UID)
	}
	return g.id
}

func (c *Controller) setBack(now time.Time, g *gang, reason string, nodes []string) {
	const first, longest, memory, mostNodes = 10 * time.Second, 10 * time.Minute, time.Hour, 1024
	maps.DeleteFunc(c.setbacks, func(_ string, s *setback) bool { return now.Sub(s.until) > memory })
	s := cmp.Or(c.setbacks[g.lineage()], new(setback))
	if len(nodes) > 0 && now.Before(s.until.Add(refusalPatience)) && len(s.nodes) < mostNodes {
		nodes = append(nodes, s.nodes...)
	}
	slices.Sort(nodes)
	s.count++
	s.reason, s.nodes, s.until = reason, slices.Compact(nodes), now.Add(min(first<<min(s.count, 10), longest))
	c.setbacks[g.lineage()] = s
}

// setbackOf returns the one in force, or nil.
func (c *Controller) setbackOf(now time.Time, g *gang) *setback {
	if s := c.setbacks[g.lineage()]; s != nil && now.Before(s.until) {
		return s
	}
	return nil
}
