package kube

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

const volcanoQueue = "scheduling.volcano.sh/queue-name"

// queuePatch returns a merge patch that puts the workload's pods in an admitter's queue, or nil if they are there.
func (s *workloadState) queuePatch(admitter, queue string) map[string]any {
	if queue == "" {
		return nil
	} else if admitter == "volcano" {
		return s.volcanoPatch(queue)
	}
	// Both webhooks carry the label on to the pods.
	label := optin.QueueLabel
	if admitter == "kueue" {
		label = optin.KueueQueueLabel
	}
	if s.Metadata.Labels[label] == queue {
		return nil
	}
	return map[string]any{"metadata": map[string]any{"labels": map[string]string{label: queue}}}
}

// volcanoPatch names the queue twice. Volcano reads it from the pods when it makes their PodGroup, and a
// LeaderWorkerSet that makes its own reads it from itself.
func (s *workloadState) volcanoPatch(queue string) map[string]any {
	metadata := map[string]any{"annotations": map[string]string{volcanoQueue: queue}}
	inPlace := s.Metadata.Annotations[volcanoQueue] == queue
	patchAll := func(templates map[string]*corev1.PodTemplateSpec) map[string]any {
		patches := map[string]any{}
		for name, template := range templates {
			if template != nil {
				inPlace = inPlace && template.Annotations[volcanoQueue] == queue && template.Spec.SchedulerName == optin.Volcano
				patches[name] = map[string]any{"metadata": metadata, "spec": map[string]any{"schedulerName": optin.Volcano}}
			}
		}
		return patches
	}
	spec := patchAll(map[string]*corev1.PodTemplateSpec{"template": s.Spec.Template})
	if group := s.Spec.LeaderWorkerTemplate; group != nil {
		spec["leaderWorkerTemplate"] = patchAll(map[string]*corev1.PodTemplateSpec{"leaderTemplate": group.LeaderTemplate, "workerTemplate": group.WorkerTemplate})
	}
	if inPlace {
		return nil
	}
	return map[string]any{"metadata": metadata, "spec": spec}
}

// writeQueue comes before the scale, which does not rise while new pods would get past the quota.
func (d *driver) writeQueue(ctx context.Context, state *workloadState) (t trouble) {
	d.mu.Lock()
	queue := d.queue
	d.mu.Unlock()
	if patch := state.queuePatch(d.admitter, queue); patch != nil {
		if err := mergePatch(ctx, d.cluster.client.onWorkload(http.MethodPatch, d.workload), patch); err != nil {
			if t = d.diagnose("patch", "", err); t.level == refusal { // it may be the admitter's, with its reason
				t.text = fmt.Sprintf("%s cannot be put in the queue %s: %.400v", d.workload, queue, err)
			}
		} else {
			d.cluster.health.log.Info("put a workload in its queue", "workload", d.workload, "queue", queue, "admitter", d.admitter)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unqueued = t.level != fine; d.unqueued {
		d.replicas = min(d.replicas, state.Spec.Replicas)
	}
	return t
}
