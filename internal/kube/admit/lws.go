package admit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The first four are labels of a LeaderWorkerSet's pods, and the last two are annotations.
const (
	setPrefix    = "leaderworkerset.sigs.k8s.io/"
	setName      = setPrefix + "name"
	setGroup     = setPrefix + "group-index"
	setWorker    = setPrefix + "worker-index"
	setRevision  = setPrefix + "template-revision-hash"
	setSize      = setPrefix + "size"
	setExclusive = setPrefix + "exclusive-topology"
)

// A LeaderWorkerSet says what its workers will need, since they may not exist until their leader has started.
type LeaderWorkerSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		StartupPolicy string `json:"startupPolicy"`
		Template      struct {
			Worker corev1.PodTemplateSpec `json:"workerTemplate"`
		} `json:"leaderWorkerTemplate"`
	} `json:"spec"`
}

// A LeaderWorkerSetList is what listing them returns.
type LeaderWorkerSetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []LeaderWorkerSet `json:"items"`
}

// DeepCopyObject makes it a runtime.Object.
func (s *LeaderWorkerSet) DeepCopyObject() runtime.Object {
	c := *s
	c.ObjectMeta, c.Spec.Template.Worker = *s.DeepCopy(), *s.Spec.Template.Worker.DeepCopy()
	return &c
}

// DeepCopyObject makes it a runtime.Object.
func (l *LeaderWorkerSetList) DeepCopyObject() runtime.Object {
	c := &LeaderWorkerSetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		c.Items = append(c.Items, *l.Items[i].DeepCopyObject().(*LeaderWorkerSet))
	}
	return c
}

// domainOf returns the value that a label has on the gang's first seat, or "".
func (c *Controller) domainOf(g *gang, label string) string {
	if len(g.seats) == 0 || c.nodes[g.seats[0]] == nil {
		return ""
	}
	return c.nodes[g.seats[0]].Labels[label]
}

// occupiedFor returns the nodes that a group with an exclusive topology cannot use, since another group of its namespace is
// in their domain. Of two that were given one domain at the same time, the older keeps it.
func (c *Controller) occupiedFor(g *gang) (nodes []string) {
	if g.exclusive == "" {
		return nil
	}
	occupied := map[string]bool{"": true}
	for _, other := range c.gangs {
		if other == g || other.kind != setGang || other.namespace != g.namespace || g.phase == granted && !other.begun && other.arrival > g.arrival {
			continue
		}
		for _, seat := range other.seats {
			if n := c.nodes[seat]; n != nil {
				occupied[n.Labels[g.exclusive]] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.nodes)), func(name string) bool { return !occupied[c.nodes[name].Labels[g.exclusive]] })
}
