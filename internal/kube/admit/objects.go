package admit

import (
	"maps"
	"reflect"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/headway-gateway/headway/internal/kube/optin"
	"github.com/headway-gateway/headway/internal/kube/plan"
	"github.com/headway-gateway/headway/internal/kube/provision"
)

// Observe takes an object that Trim has returned, and never changes it.
func (c *Controller) Observe(now time.Time, object plan.Object) {
	switch o := object.(type) {
	case *corev1.Pod:
		c.observePod(now, o)
	case *batchv1.Job:
		c.observeJob(o)
	case *corev1.Node:
		c.observeNode(o)
	case *LeaderWorkerSet:
		c.sets[plan.NameOf(o)] = o
		c.touchWhere(func(g *gang) bool { return g.set == plan.NameOf(o) })
	case *corev1.Namespace:
		if !maps.Equal(c.namespaces[o.Name], o.Labels) {
			c.namespaces[o.Name] = o.Labels
			c.touchWhere(func(g *gang) bool { return g.namespace == o.Name })
		}
	case *schedulingv1.PriorityClass:
		c.Forget(o)
		if c.priorities[o.Name] = o; o.GlobalDefault {
			c.priorities[""] = o
		}
		c.touchWhere(func(*gang) bool { return true })
	case *policyv1.PodDisruptionBudget:
		c.budgets.observe(o)
	case *provision.Request:
		c.supply.observe(o)
	case *unstructured.Unstructured:
		if known := c.manifests[o.GetUID()]; known == nil || !reflect.DeepEqual(known.Object, o.Object) {
			c.manifests[o.GetUID()], c.set = o, nil
		}
	}
}

// Forget takes an object that has been deleted. It must come before another of the same name is observed.
func (c *Controller) Forget(object plan.Object) {
	switch o := object.(type) {
	case *corev1.Pod:
		c.forgetPod(o)
	case *batchv1.Job:
		id := jobID(o.Namespace, o.Name, o.UID)
		if delete(c.jobs, id); c.gangs[id] != nil {
			c.touch(c.gangs[id])
		}
	case *corev1.Node:
		delete(c.nodes, o.Name)
		c.changedNodes[o.Name] = true
	case *LeaderWorkerSet:
		delete(c.sets, plan.NameOf(o))
	case *corev1.Namespace:
		delete(c.namespaces, o.Name)
	case *schedulingv1.PriorityClass:
		maps.DeleteFunc(c.priorities, func(_ string, class *schedulingv1.PriorityClass) bool { return class.Name == o.Name })
	case *policyv1.PodDisruptionBudget:
		c.budgets.forget(o)
	case *provision.Request:
		c.supply.forget(o)
	case *unstructured.Unstructured:
		delete(c.manifests, o.GetUID())
		c.set = nil
	}
}

func (c *Controller) observeJob(job *batchv1.Job) {
	id := jobID(job.Namespace, job.Name, job.UID)
	known, g := c.jobs[id], c.gangs[id]
	if known != nil && isOlder(job, known) {
		return
	}
	isOurs := isLabelled(&job.ObjectMeta) || isLabelled(&job.Spec.Template.ObjectMeta) || job.Annotations[optin.GrantAnnotation] != ""
	if c.jobs[id] = job; g == nil && isOurs && !hasEnded(job) {
		g = c.gangOf(id, jobGang, job)
	}
	if g == nil {
		return
	} else if known != nil && !reflect.DeepEqual(known.Spec.Template.Spec, job.Spec.Template.Spec) {
		g.sample = nil
	}
	c.touch(g)
}

// isOlder keeps a late watch event from undoing the reply to a write.
func isOlder(object, than metav1.Object) bool {
	order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), than.GetResourceVersion())
	return err == nil && order <= 0
}
