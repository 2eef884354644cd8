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
	longestProbation  = 6 * time.Hour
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
	case c.lacksPods(g) && isPast(g.progressed.Add(timeout+backOff(g.job))):
		reason = fmt.Sprintf("only %d of its %d pods were created within %v", len(g.gated)+len(g.placed), g.wanted, timeout)
	default:
		c.checkWhole(g)
		c.checkSeats(now, g)
		return
	}
	g.post.refusals = 0
	c.setBack(now, g, reason, refusing)
	c.stop(now, g, "RolledBack", reason)
}

// lacksPods reports whether pods of its first start are due, and do not exist.
func (c *Controller) lacksPods(g *gang) bool {
	if g.kind == setGang && len(g.placed) > 0 && !g.whole && !g.isComplete() {
		set := c.sets[g.set]
		return len(g.gated) > 0 || g.placed[0].isReady() || set != nil && set.Spec.StartupPolicy == "LeaderCreated"
	}
	return g.job != nil && g.isRecorded() && !g.begun && !g.isComplete()
}

// checkWhole forgives the rollbacks of a gang that has now started.
func (c *Controller) checkWhole(g *gang) {
	if !g.whole && len(g.placed) >= g.wanted && !slices.ContainsFunc(g.placed, func(p *pod) bool { return p.Spec.NodeName == "" }) {
		g.whole = true
		if s := c.setbacks[g.lineage()]; s != nil {
			s.count, s.probation = 0, time.Time{}
		}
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
	// It evicts nothing until its probation ends, or a gang that can never start would keep doing that.
	probation time.Time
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
	maps.DeleteFunc(c.setbacks, func(_ string, s *setback) bool { return now.Sub(latest(s.until, s.probation)) > memory })
	s := cmp.Or(c.setbacks[g.lineage()], new(setback))
	if len(nodes) > 0 && now.Before(s.until.Add(refusalPatience)) && len(s.nodes) < mostNodes {
		nodes = append(nodes, s.nodes...)
	}
	slices.Sort(nodes)
	s.count++
	s.reason, s.nodes, s.until = reason, slices.Compact(nodes), now.Add(min(first<<min(s.count, 10), longest))
	if s.count > 1 && !now.Before(s.probation) {
		s.probation = now.Add(min(time.Minute<<min(2*s.count, 20), longestProbation))
	}
	c.setbacks[g.lineage()] = s
}

func (c *Controller) isOnProbation(now time.Time, g *gang) bool {
	s := c.setbacks[g.lineage()]
	if s == nil || !now.Before(s.probation) {
		return false
	}
	c.touchAt(g, s.probation)
	return true
}

// setbackOf returns the one in force, or nil.
func (c *Controller) setbackOf(now time.Time, g *gang) *setback {
	if s := c.setbacks[g.lineage()]; s != nil && now.Before(s.until) {
		return s
	}
	return nil
}
