package provision

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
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

// The class atomic gives all the nodes or none where the cloud allows, and queued waits until all can be had.
const (
	atomicClass = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
	queuedClass = "queued-provisioning.gke.io"
)

// These are the types of its conditions. In the class atomic, provisioned says only that the cloud has been asked.
const (
	accepted        = "Accepted"
	provisioned     = "Provisioned"
	failed          = "Failed"
	bookingExpired  = "BookingExpired"
	capacityRevoked = "CapacityRevoked"
)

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

func (r *Request) is(condition string) bool {
	return meta.IsStatusConditionTrue(r.Status.Conditions, condition)
}

// refusal returns the condition by which the autoscaler says that it has no such nodes, if there is one.
func (r *Request) refusal() *metav1.Condition {
	if r.is(failed) {
		return meta.FindStatusCondition(r.Status.Conditions, failed)
	} else if c := meta.FindStatusCondition(r.Status.Conditions, provisioned); c != nil && c.Status == metav1.ConditionFalse && c.Reason == "CapacityIsNotFound" {
		return c
	}
	return nil
}

// delivery returns the value of deliveryLabel on its nodes, where the autoscaler tells.
func (r *Request) delivery() string { return r.Status.Details["ResizeRequestName"] }

// pass returns the annotations by which a pod says that it is one of those that the nodes are for.
func (r *Request) pass() map[string]string {
	return map[string]string{Resource.Group + "/consume-provisioning-request": r.Name, Resource.Group + "/provisioning-class-name": r.Spec.Class}
}

func (r *Request) key() requestKey { return requestKey{r.Namespace, r.Name} }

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
