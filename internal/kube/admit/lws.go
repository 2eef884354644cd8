package admit

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The first four are labels of a LeaderWorkerSet's pods, and the last is an annotation.
const (
	setPrefix   = "leaderworkerset.sigs.k8s.io/"
	setName     = setPrefix + "name"
	setGroup    = setPrefix + "group-index"
	setWorker   = setPrefix + "worker-index"
	setRevision = setPrefix + "template-revision-hash"
	setSize     = setPrefix + "size"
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
