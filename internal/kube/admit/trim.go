package admit

import (
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/component-helpers/resource"

	"github.com/headway-gateway/headway/internal/kube/optin"
	"github.com/headway-gateway/headway/internal/kube/plan"
)

// Trim drops what admission never reads, since it holds every pod of the cluster. It may change the object.
func Trim(object plan.Object) plan.Object {
	object.SetManagedFields(nil)
	switch o := object.(type) {
	case *corev1.Pod:
		return trimPod(o)
	case *batchv1.Job:
		trimAnnotations(&o.ObjectMeta)
		trimTemplate(&o.Spec.Template)
	case *LeaderWorkerSet:
		o.Annotations = nil
		trimTemplate(&o.Spec.Template.Worker)
	case *corev1.Node:
		conditions := slices.DeleteFunc(o.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type != corev1.NodeReady })
		o.Status = corev1.NodeStatus{Allocatable: o.Status.Allocatable, Conditions: conditions}
	case *unstructured.Unstructured:
		// A manifest's status changes with each workload, and must not make the ledger be built again.
		state, _, _ := unstructured.NestedString(o.Object, "status", "state")
		if delete(o.Object, "status"); state != "" {
			o.Object["status"] = map[string]any{"state": state}
		}
		o.SetResourceVersion("")
	}
	return object
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	status := corev1.PodStatus{Phase: pod.Status.Phase, NominatedNodeName: pod.Status.NominatedNodeName}
	if !isLabelled(&pod.ObjectMeta) {
		requests := resource.PodRequests(pod, resource.PodResourcesOptions{UseStatusResources: true})
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
				DeletionTimestamp: pod.DeletionTimestamp, OwnerReferences: pod.OwnerReferences,
			},
			Spec:   corev1.PodSpec{NodeName: pod.Spec.NodeName, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}},
			Status: status,
		}
	}
	status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type != corev1.PodReady && c.Type != corev1.PodScheduled })
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if end := c.State.Terminated; end != nil && end.ExitCode != 0 {
			// A sidecar is killed once the main container has ended, so the last in this order tells most.
			status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: end.ExitCode}}}}
		}
	}
	trimAnnotations(&pod.ObjectMeta)
	trimSpec(&pod.Spec)
	pod.Status = status
	return pod
}

func trimTemplate(template *corev1.PodTemplateSpec) {
	trimAnnotations(&template.ObjectMeta)
	trimSpec(&template.Spec)
}

func trimAnnotations(meta *metav1.ObjectMeta) {
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool {
		return !slices.ContainsFunc([]string{optin.Prefix, optin.KueuePrefix, setPrefix, batchPrefix, autoscalerPrefix, doNotDisrupt}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}

// trimSpec leaves all that bears on scheduling.
func trimSpec(spec *corev1.PodSpec) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
		}
	}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim == nil && v.Ephemeral == nil })
	spec.EphemeralContainers = nil
}

func isLabelled(meta *metav1.ObjectMeta) bool {
	_, has := meta.Labels[optin.QueueLabel]
	return has
}
