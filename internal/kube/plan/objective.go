package plan

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	inference "sigs.k8s.io/gateway-api-inference-extension/api/v1"
)

// An Objective is an InferenceObjective of any version. The module that defines them cannot be imported.
type Objective struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Priority     int                   `json:"priority"`
		PoolRef      poolRef               `json:"poolRef"`
		PoolRefs     []poolRef             `json:"poolRefs"`
		PoolSelector *metav1.LabelSelector `json:"poolSelector"`
	} `json:"spec"`
}

type poolRef struct {
	Group string `json:"group"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
}

// An ObjectiveList is what listing them returns.
type ObjectiveList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Objective `json:"items"`
}

// DeepCopyObject makes it a runtime.Object.
func (o *Objective) DeepCopyObject() runtime.Object {
	c := *o
	c.ObjectMeta, c.Spec.PoolRefs, c.Spec.PoolSelector = *o.DeepCopy(), slices.Clone(o.Spec.PoolRefs), o.Spec.PoolSelector.DeepCopy()
	return &c
}

// DeepCopyObject makes it a runtime.Object.
func (l *ObjectiveList) DeepCopyObject() runtime.Object {
	c := &ObjectiveList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		c.Items = append(c.Items, *l.Items[i].DeepCopyObject().(*Objective))
	}
	return c
}

func (b *builder) objectivesOf(pool *inference.InferencePool) (priorities map[string]int) {
	namesPool := func(ref poolRef) bool {
		return ref.Name == pool.Name && cmp.Or(ref.Group, inference.GroupName) == inference.GroupName && cmp.Or(ref.Kind, poolKind) == poolKind
	}
	for _, o := range b.objectives[pool.Namespace] {
		selector, err := metav1.LabelSelectorAsSelector(o.Spec.PoolSelector)
		if err != nil {
			b.note("InferenceObjective %s has a poolSelector that selects nothing: %v", NameOf(o), err)
		}
		if !namesPool(o.Spec.PoolRef) && !slices.ContainsFunc(o.Spec.PoolRefs, namesPool) && (err != nil || !selector.Matches(labels.Set(pool.Labels))) {
			continue
		}
		priority := o.Spec.Priority
		if other, found := priorities[o.Name]; found && other != priority {
			b.note("InferenceObjective %s is in two API groups with different priorities; the lower one counts", NameOf(o))
			priority = min(priority, other)
		}
		put(&priorities, o.Name, priority)
	}
	return priorities
}
