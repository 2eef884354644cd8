package admit

import (
	"cmp"
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// budgets are the PodDisruptionBudgets, by namespace and name.
type budgets struct {
	all map[string]map[string]budget
	// stale are the namespaces in which it may have changed who can be evicted.
	stale map[string]bool
}

type budget struct {
	selector labels.Selector
	allowed  int
}

func newBudgets() budgets { return budgets{map[string]map[string]budget{}, map[string]bool{}} }

func (b *budgets) observe(object *policyv1.PodDisruptionBudget) {
	selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	if err != nil { // the API server lets such a budget match nothing
		selector = labels.Nothing()
	}
	allowed := int(object.Status.DisruptionsAllowed)
	if object.Status.ObservedGeneration < object.Generation {
		allowed = 0
	}
	if b.stale[object.Namespace] = true; b.all[object.Namespace] == nil {
		b.all[object.Namespace] = map[string]budget{}
	}
	b.all[object.Namespace][object.Name] = budget{selector, allowed}
}

func (b *budgets) forget(object *policyv1.PodDisruptionBudget) {
	b.stale[object.Namespace] = true
	if delete(b.all[object.Namespace], object.Name); len(b.all[object.Namespace]) == 0 {
		delete(b.all, object.Namespace)
	}
}

func (b *budgets) concern(namespace string) {
	if b.all[namespace] != nil {
		b.stale[namespace] = true
	}
}

func (b *budgets) concernAll() {
	for namespace := range b.all {
		b.stale[namespace] = true
	}
}

// protect shares out what each budget allows, to the gangs that would be evicted first, and protects the rest. So
// whichever the ledger picks can be evicted whole. That holds for Jobs too, which the API server does not check.
func (c *Controller) protect(now time.Time) {
	if len(c.budgets.stale) == 0 {
		return
	}
	var gangs []*gang
	for _, g := range c.gangs {
		if g.phase != waiting && c.budgets.stale[g.namespace] {
			gangs = append(gangs, g)
		}
	}
	slices.SortFunc(gangs, func(a, b *gang) int {
		return cmp.Or(cmp.Compare(b.phase, a.phase), cmp.Compare(a.entry.spec.Priority, b.entry.spec.Priority), b.since.Compare(a.since), cmp.Compare(b.arrival, a.arrival))
	})
	type key struct{ namespace, name string }
	spent := map[key]int{}
	for _, g := range gangs {
		costs, affordable := map[key]int{}, !now.Before(g.sparedUntil)
		covered := map[*pod]bool{}
		for name, b := range c.budgets.all[g.namespace] {
			k := key{g.namespace, name}
			for _, p := range g.placed {
				if (p.isReady() || g.phase == stopping) && b.selector.Matches(labels.Set(p.Labels)) {
					costs[k]++
					affordable = affordable && (!covered[p] || g.kind == jobGang) // the API server evicts no pod that has two budgets
					covered[p] = true
				}
			}
			affordable = affordable && (costs[k] == 0 || spent[k]+costs[k] <= b.allowed)
		}
		for k, cost := range costs {
			if affordable || g.phase == stopping {
				spent[k] += cost
			}
		}
		if now.Before(g.sparedUntil) {
			c.touchAt(g, g.sparedUntil)
		}
		if c.ledger.Protect(g.id, !affordable); g.mayStop != affordable {
			g.mayStop = affordable
			c.touch(g)
		}
	}
	clear(c.budgets.stale)
	c.changed = true
}

// mayStop is for stops that could as well wait. A Job is stopped without the Eviction API, which would check that.
func (c *Controller) mayStop(g *gang) bool { return g.mayStop || c.budgets.all[g.namespace] == nil }

// spare takes an eviction back that has been refused, unless a part of the gang is gone already. Whoever waits for its
// room must then look elsewhere, so the ledger is built again.
func (c *Controller) spare(now time.Time, g *gang) {
	const pause = 30 * time.Second
	if g.phase == stopping && g.displaced && g.post.inFlight == 0 && len(g.placed) >= g.wanted && !slices.ContainsFunc(g.placed, (*pod).isLeaving) {
		g.become(granted)
		g.displaced, g.evictions, g.sparedUntil, c.rebuildAt = false, g.evictions-1, now.Add(pause), now
		c.budgets.stale[g.namespace] = true
		c.announce(now, g, "Spared", "the API server refuses its eviction, as it does for a disruption budget")
	}
}
