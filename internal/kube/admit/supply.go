package admit

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headway-gateway/headway/admission"
	"github.com/headway-gateway/headway/autoscale"
	"github.com/headway-gateway/headway/internal/kube/provision"
)

// supplyEvery is the pace of orders and moves. A gang that lacks room for less than that orders nothing.
const supplyEvery = time.Second

// supply is how nodes come and go.
type supply struct {
	planner  *provision.Planner
	requests map[types.UID]*provision.Request
	// canOrder is set while the cluster has ProvisioningRequests.
	canOrder bool
	plan     provision.Plan
	// stirred is set when a node has changed, which may be a part of an order.
	stirred bool
	due     time.Time

	// lacking has since when each gang has had quota but no room.
	lacking map[*gang]lack
	// departures are the nodes that are about to go, and withheld all that take no gang for our own reasons.
	departures map[string]departure
	withheld   map[string]bool
	reclaims
	moves map[types.UID]*move
	moved int

	repacker   autoscale.Repacker
	bill       autoscale.Bill
	surveyedAt time.Time
}

type lack struct {
	since time.Time
	// epoch is the gang's, which changes when it is stopped.
	epoch, members int
}

// Supply is how things stand with nodes and their cost.
type Supply struct{ Nodes *provision.Report }

func newSupply() supply {
	return supply{planner: provision.New(), requests: map[types.UID]*provision.Request{}, moves: map[types.UID]*move{}, reclaims: reclaims{graceUsed: 1}}
}

// SetCanOrder says whether the cluster has ProvisioningRequests.
func (c *Controller) SetCanOrder(can bool) { c.supply.canOrder = can }

func (s *supply) observe(r *provision.Request) { s.requests[r.UID] = r }

func (s *supply) forget(r *provision.Request) { delete(s.requests, r.UID) }

// withholds reports whether no gang may be seated on the node.
func (s *supply) withholds(node string) bool { return s.withheld[node] }

func (s *supply) standingOf(g *gang) provision.Standing { return s.plan.Standings[g.id] }

// tolerations returns those that the pod will be given when it is let go.
func (s *supply) tolerations(spec *corev1.PodSpec) []corev1.Toleration {
	return provision.Tolerations(spec)
}

// passFor returns what a pod needs to use the nodes that were ordered for it.
func (s *supply) passFor(g *gang, spec *corev1.PodSpec) (map[string]string, []corev1.Toleration) {
	return s.standingOf(g).Annotations, s.tolerations(spec)
}

// provide orders nodes and moves work. It comes between the ledger's being told of changes and its deciding, so that a
// part of an order is never handed out.
func (c *Controller) provide(now time.Time) {
	s := &c.supply
	if now.Before(s.due) && (!s.stirred || len(s.requests) == 0) {
		return
	}
	s.planner.Classes = c.set.Classes
	c.findDepartures(now)
	c.order(now)
	c.vacate(now)
	c.survey(now)
	c.advanceMoves(now)
	c.withhold()

	c.enterNodes(now)
	c.reconcile(now)
	c.countOthers()
	s.due, s.stirred = now.Add(supplyEvery), false
}

func (c *Controller) order(now time.Time) {
	s := &c.supply
	view := provision.View{Requests: slices.Collect(maps.Values(s.requests)), Running: func(id string) bool {
		return c.gangs[id] != nil && c.gangs[id].phase != waiting
	}}
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		view.Nodes = append(view.Nodes, c.nodes[name].Node)
	}
	if s.canOrder {
		view.Needs = c.needs(now)
	} else {
		s.lacking = nil
	}
	before := s.plan.Standings
	s.plan = s.planner.Step(now, view)
	for _, q := range s.plan.Delete {
		template := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: q.Namespace, Name: q.Name}}
		c.outbox.add(&Write{Verb: Delete, Object: template, then: &Write{Verb: Delete, Object: q}}) // only a request is seen, and so asked for again
	}
	for _, o := range s.plan.Create {
		c.outbox.add(&Write{Verb: Create, Object: o.Template, then: &Write{Verb: Create, Object: o.Request}})
	}
	for g := range s.lacking {
		if s.standingOf(g).Reason != before[g.id].Reason {
			c.outbox.retell(now, g)
		}
	}
	c.chooseWhoReclaims(now, view.Needs)
}

// needs returns the running gangs that are about to lose nodes, and then the waiting ones that their queues can afford.
func (c *Controller) needs(now time.Time) (needs []provision.Need) {
	s, lacking := &c.supply, map[*gang]lack{}
	add := func(g *gang, need provision.Need) {
		l, known := s.lacking[g]
		if !known || l.epoch != g.post.epoch {
			l.since = now
		}
		lacking[g] = lack{l.since, g.post.epoch, need.Members}
		need.Since, need.Early = l.since, now.Sub(l.since) < supplyEvery
		needs = append(needs, need)
	}
	for _, r := range c.renewals() {
		if need := c.needOf(r.gang, r.members); !c.hasRoom(need) || s.standingOf(r.gang).Reason != "" {
			need.Replaces = r.node
			add(r.gang, need)
		}
	}
	for _, g := range c.affordable() {
		add(g, c.needOf(g, g.members))
	}
	s.lacking = lacking
	return needs
}

// affordable puts those first that have an order, so that a later arrival does not take their quota from under it.
func (c *Controller) affordable() (gangs []*gang) {
	const most = 256
	for _, g := range c.gangs {
		if g.phase == waiting && (g.entry.state == queued || c.unfit[g]) && len(g.specs) > 0 && g.subject() != nil && c.supply.repackOf(g) == nil {
			gangs = append(gangs, g)
		}
	}
	rank := func(g *gang) int {
		if standing := c.supply.standingOf(g); standing.Coming || standing.Delivered {
			return 0
		}
		return 1
	}
	slices.SortFunc(gangs, func(a, b *gang) int {
		priorityA, _ := c.priorityOf(a)
		priorityB, _ := c.priorityOf(b)
		return cmp.Or(rank(a)-rank(b), cmp.Compare(priorityB, priorityA), cmp.Compare(a.arrival, b.arrival))
	})
	specs := make([]admission.Gang, len(gangs))
	for i, g := range gangs {
		specs[i] = c.bareSpec(g)
		// The type of a node that is yet to come is known only if the pod names it.
		if named := c.set.TypeOf(g.specs[0].NodeSelector); named != "" {
			specs[i].Types = []string{named}
		}
	}
	var chosen []*gang
	for i, affordable := range c.ledger.Affordable(specs) {
		if affordable && len(chosen) < most {
			chosen = append(chosen, gangs[i])
		}
	}
	return chosen
}

// bareSpec has what a gang needs of its queue and of each node. Unlike its entry, it is there for any gang.
func (c *Controller) bareSpec(g *gang) admission.Gang {
	spec := admission.Gang{ID: g.id, Queue: g.queue, Members: g.members, Resources: maps.Clone(g.shape.resources), GPUMemory: g.shape.gpuMemory}
	maps.DeleteFunc(spec.Resources, func(name string, _ float64) bool { return !c.counted[name] })
	if g.shape.needsAccelerator() {
		spec.Types = c.set.Types(g.queue)
	}
	return spec
}

func (c *Controller) needOf(g *gang, members int) provision.Need {
	specs, subject := g.specs, g.subject()
	for _, p := range g.placed {
		if !p.companion && (len(specs) == 0 || g.kind != jobGang) {
			specs = append(slices.Clip(specs), unpinned(p))
		}
	}
	largest := max(slices.IndexFunc(specs, func(spec *corev1.PodSpec) bool { return shapeOf(spec).covers(g.shape) }), 0)
	spec := c.bareSpec(g)
	spec.Only = c.filterFor(specs, nil)
	room := c.ledger.Room(spec)
	need := provision.Need{
		ID: g.id, Namespace: g.namespace, Members: members, Pod: specs[largest], Apart: g.members > 1 && slices.ContainsFunc(specs, keepsApart),
		Owner: metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: subject.GetName(), UID: subject.GetUID()},
		Room: func(n *corev1.Node) int {
			if !c.isOpen(n.Name) {
				return 0
			}
			return room(n.Name)
		},
	}
	if g.job != nil {
		need.Owner.APIVersion, need.Owner.Kind = "batch/v1", "Job"
	}
	return need
}

// unpinned returns the spec of a pod that has been let go, as its successor will have it.
func unpinned(p *pod) *corev1.PodSpec {
	spec, node := p.Spec.DeepCopy(), p.node()
	terms := requiredTerms(spec)
	for i, term := range terms {
		if last := len(term.MatchFields) - 1; last >= 0 && slices.Equal(term.MatchFields[last].Values, []string{node}) {
			terms[i].MatchFields = term.MatchFields[:last]
		}
	}
	if len(terms) == 1 && len(terms[0].MatchExpressions)+len(terms[0].MatchFields) == 0 {
		spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	}
	return spec
}

func (c *Controller) hasRoom(need provision.Need) bool {
	room := 0
	for name, n := range c.nodes {
		if c.supply.withholds(name) {
			continue
		} else if here := need.Room(n.Node); need.Apart {
			room += min(here, 1)
		} else {
			room += here
		}
	}
	return room >= need.Members
}

// withhold closes the nodes that are a part of an order, about to go, or being emptied.
func (c *Controller) withhold() {
	s, withheld := &c.supply, maps.Clone(c.supply.plan.Held)
	for name := range s.departures {
		withheld[name] = true
	}
	for _, m := range s.moves {
		withheld[m.pod.Spec.NodeName] = true
	}
	for _, names := range []map[string]bool{withheld, s.withheld} {
		for name := range names {
			if withheld[name] != s.withheld[name] && c.nodes[name] != nil {
				c.changedNodes[name] = true
			}
		}
	}
	s.withheld = withheld
}

func (s *supply) report() Supply {
	r := &provision.Report{Tally: s.planner.Tally, Orders: []provision.OrderReport{}, Moves: []provision.MoveReport{}, Moved: s.moved, Cost: s.bill}
	for g, l := range s.lacking {
		if standing := s.standingOf(g); standing.Reason != "" {
			r.Orders = append(r.Orders, provision.OrderReport{Gang: g.id, Members: l.members, Coming: standing.Coming || standing.Delivered, Reason: standing.Reason})
		}
	}
	for _, m := range s.moves {
		r.Moves = append(r.Moves, m.report())
	}
	slices.SortFunc(r.Orders, func(a, b provision.OrderReport) int { return cmp.Compare(a.Gang, b.Gang) })
	slices.SortFunc(r.Moves, func(a, b provision.MoveReport) int { return cmp.Compare(a.Pod, b.Pod) })
	return Supply{r}
}
