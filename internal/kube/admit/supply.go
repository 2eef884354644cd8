package admit

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headway-gateway/headway/internal/kube/provision"
)

// supply is what is on order from the node autoscaler.
type supply struct {
	planner  *provision.Planner
	requests map[types.UID]*provision.Request
	plan     provision.Plan
	// canOrder is set while the cluster has ProvisioningRequests.
	canOrder bool
}

// Supply is how things stand with nodes and their cost.
type Supply struct{ Nodes *provision.Report }

func newSupply() supply {
	return supply{planner: provision.New(), requests: map[types.UID]*provision.Request{}}
}

// SetCanOrder says whether the cluster has ProvisioningRequests.
func (c *Controller) SetCanOrder(can bool) { c.supply.canOrder = can }

func (s *supply) observe(r *provision.Request) { s.requests[r.UID] = r }

func (s *supply) forget(r *provision.Request) { delete(s.requests, r.UID) }

func (s *supply) report() Supply { return Supply{} }

// withholds reports whether no gang may be seated on the node.
func (s *supply) withholds(node string) bool { return s.plan.Held[node] }

func (s *supply) standingOf(g *gang) provision.Standing { return s.plan.Standings[g.id] }

// tolerations returns those that the pod will be given when it is let go.
func (s *supply) tolerations(spec *corev1.PodSpec) []corev1.Toleration {
	return s.planner.Tolerations(spec)
}

// passFor returns what a pod needs to use the nodes that were ordered for it.
func (s *supply) passFor(g *gang, spec *corev1.PodSpec) (map[string]string, []corev1.Toleration) {
	return s.standingOf(g).Annotations, s.tolerations(spec)
}

// prefersNewNodes reports whether those would serve sooner than room that is taken back.
func (c *Controller) prefersNewNodes(*gang) bool { return false }

// provide orders nodes for gangs that have quota but no room.
func (c *Controller) provide(time.Time) {}

// isMoving reports whether the pod is being replaced by one on another node. It then belongs to no gang.
func (s *supply) isMoving(*pod) bool { return false }

// avoidedBy returns nodes that this gang alone may not use.
func (s *supply) avoidedBy(*gang) []string { return nil }
