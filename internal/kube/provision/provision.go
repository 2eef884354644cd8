// Package provision asks a cluster's node autoscaler for nodes, through ProvisioningRequests.
//
// It does no I/O and takes the time as an argument. Nothing in it is safe for concurrent use.
package provision

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/autoscale"
)

// ClassLabel, in a pod's node selector, names its ComputeClass.
const ClassLabel = "cloud.google.com/compute-class"

// A Need is a gang that has quota but no room, or running work whose node is about to go.
type Need struct {
	// ID is the same for every leader.
	ID, Namespace string
	// Owner takes the order with it when it is deleted.
	Owner   metav1.OwnerReference
	Members int
	Pod     *corev1.PodSpec
	// Older needs are served first.
	Since time.Time
	// Replaces is the node that is about to go, if any.
	Replaces string
}

// A View is the cluster as it is now. Step changes nothing in it.
type View struct {
	Needs []Need
	// Running reports whether the gang of a need that is gone has started, and still runs. If not, its order is cancelled.
	Running func(id string) bool
	// Requests are those with OrderLabel.
	Requests []*Request
	Nodes    []*corev1.Node
	Classes  map[string]autoscale.NodeClass
}

// A Plan is safe to repeat. What does not show in the next View is asked for again after a few seconds.
type Plan struct {
	Create []Order
	// Delete also stands for the PodTemplate of the same name.
	Delete []*Request
	// Standings are by the need's ID.
	Standings map[string]Standing
	// Held are new nodes that no gang may use until their order is whole.
	Held map[string]bool
	// Due is when to call Step again if nothing changes, or zero.
	Due time.Time
}

// An Order is created Template first. That either exists already is no fault.
type Order struct {
	Template *corev1.PodTemplate
	Request  *Request
}

// Standing is how things are with one need.
type Standing struct {
	// Reason is for the gang's owner to read.
	Reason string
	// Coming is set while nodes are on order, and Delivered once all are there.
	Coming, Delivered bool
	// Annotations and Tolerations are for the pods that will use the nodes.
	Annotations map[string]string
	Tolerations []corev1.Toleration
}

// A Planner keeps what it has learned of stock and of delivery times.
type Planner struct{}

// New returns a planner that knows nothing yet.
func New() *Planner { return &Planner{} }

// Step decides what to order and what to cancel.
func (p *Planner) Step(now time.Time, view View) Plan { return Plan{} }

// TimeToServe returns how long a new node for the pod would take, unless none can be had as of the last Step.
func (p *Planner) TimeToServe(pod *corev1.PodSpec) (time.Duration, bool) { return 0, false }

// Leaving reports whether work should move off the node, and by when.
func (p *Planner) Leaving(now time.Time, node *corev1.Node) (deadline time.Time, reason string, ok bool) {
	return time.Time{}, "", false
}

// Tolerations returns those that the pod lacks for the nodes that its class's rules create.
func (p *Planner) Tolerations(pod *corev1.PodSpec) []corev1.Toleration { return nil }
