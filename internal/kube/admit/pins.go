package admit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pinFor returns what is added to the node affinity of a pod with a seat on that node, or with none.
func (c *Controller) pinFor(g *gang, p *pod, node string) (pin corev1.NodeSelectorTerm) {
	if node != "" && (g.wanted > 1 || !dependsOnOthers(&p.Spec)) { // by name, which spares the scheduler a look at all the others
		return corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{requirement(metav1.ObjectNameField, corev1.NodeSelectorOpIn, node)}}
	}
	for _, name := range c.reservedFrom(g, p, node) {
		pin.MatchFields = append(pin.MatchFields, requirement(metav1.ObjectNameField, corev1.NodeSelectorOpNotIn, name))
	}
	if p.shape.needsAccelerator() { // its quota was checked for that type
		pin.MatchExpressions = c.typeLabels(node)
	} else if domain := c.domainOf(g, g.exclusive); domain != "" { // its workers will be sent where it lands
		pin.MatchExpressions = []corev1.NodeSelectorRequirement{requirement(g.exclusive, corev1.NodeSelectorOpIn, domain)}
	}
	return pin
}

func requirement(key string, operator corev1.NodeSelectorOperator, value string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: []string{value}}
}

// reservedFrom returns the nodes where the scheduler would see room for the pod that is not to be had: those that are
// withheld, and those whose room is promised to another gang.
func (c *Controller) reservedFrom(g *gang, p *pod, seat string) (nodes []string) {
	const most = 256
	staying := map[string][]*pod{}
	for _, other := range c.pods {
		if !p.companion && other.Spec.NodeName != "" && !other.hasEnded() && !other.isLeaving() {
			staying[other.Spec.NodeName] = append(staying[other.Spec.NodeName], other)
		}
	}
	filter, room := c.filterFor([]*corev1.PodSpec{&p.Spec}, nil), c.ledger.Room(c.bareSpec(g))
	isPromised := func(name string) bool {
		if p.companion || room(name) > 0 {
			return false
		}
		size := c.entered[name]
		used := sumOn(size, slices.Values(append(staying[name], p)))
		return !slices.ContainsFunc(slices.Collect(maps.Keys(size.Resources)), func(resource string) bool { return used[resource] > size.Resources[resource]+1e-6 })
	}
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		if len(nodes) < most && name != seat && filter.Allows(name) && (c.supply.withholds(name) || isPromised(name)) {
			nodes = append(nodes, name)
		}
	}
	return nodes
}

// typeLabels returns those that make the node's type what it is.
func (c *Controller) typeLabels(name string) (required []corev1.NodeSelectorRequirement) {
	n := c.nodes[name]
	if n == nil {
		return nil
	}
	itsType := c.set.TypeOf(n.Labels)
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		others := maps.Clone(n.Labels)
		if delete(others, key); c.set.TypeOf(others) != itsType {
			required = append(required, requirement(key, corev1.NodeSelectorOpIn, n.Labels[key]))
		}
	}
	return required
}
