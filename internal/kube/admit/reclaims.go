package admit

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/headway-gateway/headway/internal/kube/provision"
)

// usualGrace is a pod's unless it says. No node comes sooner, so there is a choice only where pods ask for more.
const usualGrace = corev1.DefaultTerminationGracePeriodSeconds * time.Second

// reclaims tell how long it takes to get room back from those who run. Free and borrowed room serve at once, and the
// ledger takes them first.
type reclaims struct {
	// graces are those of the running gangs. It is empty if none is longer than usual.
	graces map[rung]graceSum
	// graceUsed is the part of their grace that evicted gangs have taken to stop, and stopping has those that still do.
	graceUsed float64
	stopping  map[*gang]eviction
	// meek has each waiting gang that has been judged.
	meek map[*gang]bool
}

type rung struct {
	queue    string
	priority int
}

type graceSum struct {
	total time.Duration
	gangs int
}

type eviction struct {
	at    time.Time
	grace time.Duration
}

func (p *pod) grace() time.Duration {
	const most = 7 * 24 * 60 * 60
	return time.Duration(min(ptr.Deref(p.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds), most)) * time.Second
}

func (g *gang) grace() (longest time.Duration) {
	for _, p := range g.placed {
		longest = max(longest, p.grace())
	}
	return longest
}

// prefersNewNodes keeps a gang from evicting. One that has just come is given a second to be judged, if there may be a choice.
func (c *Controller) prefersNewNodes(g *gang) bool {
	s := &c.supply
	meek, judged := s.meek[g]
	return meek || !judged && len(s.graces) > 0 || s.repackOf(g) != nil
}

// chooseWhoReclaims has a gang wait for new nodes if those would serve sooner than room that is taken back.
func (c *Controller) chooseWhoReclaims(now time.Time, needs []provision.Need) {
	s := &c.supply
	if !s.canOrder && s.meek == nil {
		return
	}
	c.timeReclaims(now)
	s.meek = nil
	if len(s.graces) > 0 {
		s.meek = map[*gang]bool{}
		for _, need := range needs {
			if g := c.gangs[need.ID]; g.entry.state == queued {
				wait, possible := s.planner.TimeToServe(need)
				s.meek[g] = possible && wait < s.timeToReclaim(g)
			}
		}
	}
	for _, g := range c.gangs {
		if g.entry.state != queued {
			continue
		} else if s.meek != nil && !s.meek[g] {
			s.meek[g] = false
		}
		if g.entry.spec.Meek != c.prefersNewNodes(g) {
			c.touch(g)
		}
	}
}

func (c *Controller) timeReclaims(now time.Time) {
	s, evicted, longest := &c.supply, map[*gang]eviction{}, time.Duration(0)
	s.graces = map[rung]graceSum{}
	for _, g := range c.gangs {
		if grace := g.grace(); g.phase == stopping && grace > usualGrace {
			evicted[g] = eviction{g.since, grace}
		} else if g.phase == granted && len(g.placed) > 0 {
			at := rung{g.queue, g.entry.spec.Priority}
			s.graces[at], longest = graceSum{s.graces[at].total + grace, s.graces[at].gangs + 1}, max(longest, grace)
		}
	}
	for g, e := range s.stopping {
		if _, still := evicted[g]; !still && g.sparedUntil.Before(e.at) {
			s.graceUsed = (s.graceUsed + min(float64(now.Sub(e.at))/float64(e.grace), 1)) / 2
		}
	}
	if s.stopping = evicted; longest <= usualGrace || !s.canOrder {
		s.graces = nil
	}
}

// timeToReclaim is a mean over the gangs that it might evict, since the ledger chooses among them only when it does.
func (r *reclaims) timeToReclaim(g *gang) time.Duration {
	var sum graceSum
	for at, some := range r.graces {
		if at.queue != g.queue || at.priority < g.entry.spec.Priority {
			sum = graceSum{sum.total + some.total, sum.gangs + some.gangs}
		}
	}
	return time.Duration(r.graceUsed * float64(sum.total) / float64(max(sum.gangs, 1)))
}
