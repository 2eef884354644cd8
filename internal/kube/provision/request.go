package provision

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

// Resource is where the API server keeps Requests.
var Resource = schema.GroupVersionResource{Group: "autoscaling.x-k8s.io", Version: "v1", Resource: "provisioningrequests"}

// Kind is that of a Request.
const Kind = "ProvisioningRequest"

// OrderLabel is on each Request and PodTemplate that is ours.
const OrderLabel = optin.Prefix + "node-order"

// A Request is a ProvisioningRequest, as far as we use it.
type Request struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              RequestSpec   `json:"spec"`
	Status            RequestStatus `json:"status,omitzero"`
}

// A RequestSpec cannot be changed.
type RequestSpec struct {
	Class      string            `json:"provisioningClassName"`
	Parameters map[string]string `json:"parameters,omitempty"`
	PodSets    []PodSet          `json:"podSets"`
}

// A PodSet asks for room for Count pods like a PodTemplate of the same namespace.
type PodSet struct {
	Template struct {
		Name string `json:"name"`
	} `json:"podTemplateRef"`
	Count int `json:"count"`
}

// A RequestStatus is the node autoscaler's answer.
type RequestStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Details    map[string]string  `json:"provisioningClassDetails,omitempty"`
}

// A RequestList is what listing them returns.
type RequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Request `json:"items"`
}

// DeepCopyObject makes it a runtime.Object.
func (r *Request) DeepCopyObject() runtime.Object {
	return &Request{
		TypeMeta: r.TypeMeta, ObjectMeta: *r.DeepCopy(),
		Spec:   RequestSpec{r.Spec.Class, maps.Clone(r.Spec.Parameters), slices.Clone(r.Spec.PodSets)},
		Status: RequestStatus{slices.Clone(r.Status.Conditions), maps.Clone(r.Status.Details)},
	}
}

// DeepCopyObject makes it a runtime.Object.
func (l *RequestList) DeepCopyObject() runtime.Object {
	c := &RequestList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		c.Items = append(c.Items, *l.Items[i].DeepCopyObject().(*Request))
	}
	return c
}
