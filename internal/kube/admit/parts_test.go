package admit_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/headway-gateway/headway/internal/kube/optin"
	"github.com/headway-gateway/headway/internal/kube/plan"
)

const gpu corev1.ResourceName = "nvidia.com/gpu"

// parts stand in for the controllers of Jobs and ReplicaSets, the webhook, the scheduler and the kubelets.
type parts struct {
	// lingers keeps a deleted pod from stopping, and unbindable keeps the scheduler from looking at a pod.
	lingers, unbindable func(*corev1.Pod) bool
	// refuses makes the scheduler refuse a node that has room.
	refuses func(node string) bool
	// mutate is another webhook, which may also refuse the pod.
	mutate func(*corev1.Pod) (admitted bool)
}

func amounts(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return list
}

// node lies in the rack that its name starts with.
func node(name string, gpus int) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, "rack": name[:1]}},
		Status: corev1.NodeStatus{
			Allocatable: amounts(string(gpu), strconv.Itoa(gpus), "cpu", "32", "memory", "128Gi", "pods", "110"),
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func nodes(gpus int, names ...string) (objects []plan.Object) {
	for _, name := range names {
		objects = append(objects, node(name, gpus))
	}
	return objects
}

// meta takes terms as in "podset-required-topology=rack". Without a queue it has no label.
func meta(name, queue string, terms ...string) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Namespace: "ns", Name: name, Labels: map[string]string{"app": name}, Annotations: map[string]string{}}
	if queue != "" {
		m.Labels[optin.QueueLabel] = queue
	}
	for _, term := range terms {
		if key, value, _ := strings.Cut(term, "="); slices.Contains(optin.Labels, key) {
			m.Labels[optin.Prefix+key] = value
		} else {
			m.Annotations[optin.Prefix+key] = value
		}
	}
	return m
}

func asking(gpus int) corev1.PodSpec {
	return corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: amounts(string(gpu), strconv.Itoa(gpus))}}}}
}

// pod is as the webhook leaves it.
func pod(name, queue string, gpus int, terms ...string) *corev1.Pod {
	return gated(&corev1.Pod{ObjectMeta: meta(name, queue, terms...), Spec: asking(gpus)})
}

func gated(p *corev1.Pod) *corev1.Pod {
	if p.Labels[optin.QueueLabel] != "" && !optin.IsGated(&p.Spec) {
		p.Spec.SchedulingGates = append(p.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: optin.Gate})
	}
	return p
}

func group(name, queue string, size, gpus int, terms ...string) (pods []plan.Object) {
	for i := range size {
		pods = append(pods, pod(fmt.Sprint(name, "-", i), queue, gpus, slices.Concat(terms, []string{"pod-group-name=" + name, fmt.Sprint("pod-group-total-count=", size)})...))
	}
	return pods
}

func job(name, queue string, size int32, gpus int, terms ...string) *batchv1.Job {
	return &batchv1.Job{
		ObjectMeta: meta(name, queue, terms...),
		Spec:       batchv1.JobSpec{Suspend: new(true), Parallelism: &size, Completions: &size, Template: corev1.PodTemplateSpec{ObjectMeta: meta(name, queue), Spec: asking(gpus)}},
	}
}

func replicas(name, queue string, count int32, gpus int, terms ...string) *appsv1.ReplicaSet {
	template := corev1.PodTemplateSpec{ObjectMeta: meta(name, queue, terms...), Spec: asking(gpus)}
	template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "hash"
	return &appsv1.ReplicaSet{ObjectMeta: meta(name, queue), Spec: appsv1.ReplicaSetSpec{Replicas: &count, Template: template}}
}

func with[T any](o T, change func(T)) T {
	change(o)
	return o
}

func isOver(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// runParts reports whether any of them did something.
func (w *world) runParts() bool {
	before := w.version
	w.runJobs()
	w.runReplicaSets()
	w.schedule()
	return w.stopPods() || w.version != before
}

func (w *world) podsOf(owner plan.Object) (active []*corev1.Pod, succeeded int32) {
	for _, p := range all[*corev1.Pod](w) {
		if metav1.IsControlledBy(p, owner) && p.Status.Phase == corev1.PodSucceeded {
			succeeded++
		} else if metav1.IsControlledBy(p, owner) && !isOver(p) && p.DeletionTimestamp == nil {
			active = append(active, p)
		}
	}
	return active, succeeded
}

func (w *world) keep(owner plan.Object, apiVersion, kind string, template *corev1.PodTemplateSpec, count int) {
	active, _ := w.podsOf(owner)
	for _, p := range active[min(count, len(active)):] {
		w.deletePod(p)
	}
	for range count - len(active) {
		p := gated(&corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()})
		p.Name = fmt.Sprintf("%s-%05d", owner.GetName(), w.version)
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
		if w.mutate == nil || w.mutate(p) {
			w.store(p)
		}
	}
}

func (w *world) runJobs() {
	for _, j := range all[*batchv1.Job](w) {
		_, succeeded := w.podsOf(j)
		wanted, end := min(*j.Spec.Parallelism, *j.Spec.Completions-succeeded), batchv1.JobConditionType("")
		if j.Spec.ActiveDeadlineSeconds != nil {
			end = batchv1.JobFailed
		} else if succeeded == *j.Spec.Completions {
			end = batchv1.JobComplete
		}
		if succeeded != j.Status.Succeeded || end != "" && j.Status.Conditions == nil {
			put(w, j, func(j *batchv1.Job) {
				if j.Status.Succeeded = succeeded; end != "" {
					j.Status.Conditions = []batchv1.JobCondition{{Type: end, Status: corev1.ConditionTrue}}
				}
			})
		}
		if *j.Spec.Suspend || end != "" {
			wanted = 0
		}
		w.keep(j, "batch/v1", "Job", &j.Spec.Template, int(wanted))
	}
}

func (w *world) runReplicaSets() {
	for _, set := range all[*appsv1.ReplicaSet](w) {
		active, _ := w.podsOf(set)
		for _, p := range active {
			if p.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == "" {
				put(w, p, func(p *corev1.Pod) { p.OwnerReferences = nil })
			}
		}
		w.keep(set, "apps/v1", "ReplicaSet", &set.Spec.Template, int(*set.Spec.Replicas))
	}
}

func (w *world) deletePod(p *corev1.Pod) {
	if p.Spec.NodeName == "" || isOver(p) {
		w.remove(p)
	} else if p.DeletionTimestamp == nil {
		put(w, p, func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(w.now)) })
	}
}

func (w *world) stopPods() (any bool) {
	for _, p := range all[*corev1.Pod](w) {
		isOrphan := p.Spec.NodeName != "" && w.objects[keyOf(node(p.Spec.NodeName, 0))] == nil
		if isOrphan || p.DeletionTimestamp != nil && (w.lingers == nil || !w.lingers(p)) {
			w.remove(p)
			any = true
		}
	}
	return any
}

// exit ends the first live pod whose name starts so.
func (w *world) exit(prefix string, status int32) {
	w.t.Helper()
	edit(w, w.livePods(prefix)[0].Name, func(p *corev1.Pod) { end(p, status) })
}

func end(p *corev1.Pod, status int32) {
	p.Status = corev1.PodStatus{Phase: corev1.PodSucceeded, ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: status}}}}}
	if status != 0 {
		p.Status.Phase = corev1.PodFailed
	}
}

func gpusOf(p *corev1.Pod) int64 { return new(p.Spec.Containers[0].Resources.Requests[gpu]).Value() }

// schedule counts only GPUs.
func (w *world) schedule() {
	free := map[string]int64{}
	for _, n := range all[*corev1.Node](w) {
		free[n.Name] = new(n.Status.Allocatable[gpu]).Value()
	}
	for _, p := range w.livePods("") {
		free[p.Spec.NodeName] -= gpusOf(p)
	}
	for _, p := range w.livePods("") {
		if p.Spec.NodeName != "" || len(p.Spec.SchedulingGates) > 0 || w.unbindable != nil && w.unbindable(p) {
			continue
		}
		status, chosen := corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "no node fits"}}}, ""
		for _, name := range slices.Sorted(maps.Keys(free)) {
			if n := named[*corev1.Node](w, name); n != nil && free[name] >= gpusOf(p) && !n.Spec.Unschedulable && (w.refuses == nil || !w.refuses(name)) {
				if matches, _ := nodeaffinity.GetRequiredNodeAffinity(p).Match(n); matches {
					chosen = cmp.Or(chosen, name)
				}
			}
		}
		if chosen != "" {
			free[chosen] -= gpusOf(p)
			status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
		}
		if chosen != "" || p.Status.Conditions == nil {
			put(w, p, func(p *corev1.Pod) { p.Spec.NodeName, p.Status = chosen, status })
		}
	}
}
