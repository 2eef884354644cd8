package manifests

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// A flavor is a ResourceFlavor. Those with the same labels are one, by the first of their names.
type flavor struct {
	name   string
	labels map[string]string
	// isType is set once a quota counts its GPUs.
	isType bool
	field  *field
}

// productLabels name a node's accelerators.
var productLabels = []string{"cloud.google.com/gke-accelerator", "cloud.google.com/gke-tpu-accelerator", "nvidia.com/gpu.product", "amd.com/gpu.product-name"}

func (t *translator) readFlavor(o *object) {
	field := o.at("spec", "nodeLabels")
	f := &flavor{name: o.subject.Name, labels: field.textMap(), field: field}
	for _, other := range t.flavors {
		if len(f.labels) > 0 && maps.Equal(f.labels, other.labels) {
			field.remark("are those of %s, and the two count as one", other.name)
			f = other
			break
		}
	}
	t.flavors[o.subject.Name] = f
	topology := o.at("spec", "topologyName")
	if name := topology.text(); name != "" && !slices.ContainsFunc(t.levels, func(l *levels) bool { return l.name == name }) {
		topology.note("there is no such Topology, so it adds no tiers")
	}
}

func (t *translator) flavorOf(quotas *field) *flavor {
	name, _ := quotas.at("name").value.(string)
	return t.flavors[name]
}

func (t *translator) settleTypes() {
	for name, f := range t.flavors {
		if name == f.name && f.isType {
			t.types = append(t.types, f)
		} else if name == f.name && len(f.labels) > 0 {
			f.field.remark("are not honoured, since only GPUs are counted by flavor: pods go to any node that their own selectors allow")
		}
	}
	slices.SortFunc(t.types, func(a, b *flavor) int { return cmp.Or(len(b.labels)-len(a.labels), strings.Compare(a.name, b.name)) })
}

// TypeOf returns the TYPE by which a quota of gpu.TYPE counts a node: the ResourceFlavor that has most of its labels, or else its product.
func (s *Set) TypeOf(nodeLabels map[string]string) (name string) {
	for _, f := range s.types {
		if labels.ValidatedSetSelector(f.labels).Matches(labels.Set(nodeLabels)) {
			return f.name
		}
	}
	for _, label := range productLabels {
		name = cmp.Or(name, nodeLabels[label])
	}
	return name
}

// Types returns those that a queue's gangs may have their GPUs on, best first, or nil if any will do.
func (s *Set) Types(name string) []string {
	if q := s.queues[name]; q != nil && q.quota != nil {
		return q.quota.types
	}
	return nil
}
