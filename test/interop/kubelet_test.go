//go:build interop

package interop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// A kubelet stands in for those of all nodes. It gives each bound pod an address, runs it, reports its readiness
// and finishes its deletion. A pod runs as processes if the cluster has its image, and else as a mock engine.
type kubelet struct {
	cluster    *cluster
	configMaps cache.Store
	running    sync.WaitGroup

	mu     sync.Mutex
	pods   []*pod
	lastIP netip.Addr
}

type pod struct {
	*corev1.Pod // as it was bound
	ip          string
	workload    workload
	cluster     *cluster
	ready       atomic.Bool // as the API server was last told
	held, lost  atomic.Bool
	exitStatus  atomic.Pointer[int32]
	// A pod has ended once it is deleted or told to exit.
	deleted, ended         context.Context
	markDeleted, markEnded context.CancelFunc
}

type workload interface {
	start() error
	probe() bool
	// stop ends it gently until ctx ends, and then by force.
	stop(ctx context.Context)
	log() string
}

func startKubelet(c *cluster) *kubelet {
	k := &kubelet{cluster: c, lastIP: netip.MustParseAddr("10.244.0.1")}
	core := c.client.CoreV1().RESTClient()
	k.configMaps = c.follow(core, "configmaps", &corev1.ConfigMap{}, nil)
	c.follow(core, "pods", &corev1.Pod{}, cache.ResourceEventHandlerFuncs{AddFunc: k.see, UpdateFunc: func(_, now any) { k.see(now) }, DeleteFunc: k.see})
	c.t.Cleanup(k.running.Wait)
	return k
}

func (k *kubelet) see(object any) {
	now, known := object.(*corev1.Pod) // or else a deletion was missed
	k.mu.Lock()
	defer k.mu.Unlock()
	if !known || now.Spec.NodeName == "" || k.cluster.t.Context().Err() != nil {
		return
	}
	i := slices.IndexFunc(k.pods, func(p *pod) bool { return p.UID == now.UID })
	if i < 0 {
		k.lastIP = k.lastIP.Next()
		p := &pod{Pod: now, ip: k.lastIP.String(), cluster: k.cluster}
		p.deleted, p.markDeleted = context.WithCancel(k.cluster.t.Context())
		p.ended, p.markEnded = context.WithCancel(p.deleted)
		if p.workload = newPodEngine(p); k.program(now.Spec.Containers[0]) != "" {
			p.workload = &containers{kubelet: k, pod: p, dir: k.cluster.path(p.ip)}
		}
		i, k.pods = len(k.pods), append(k.pods, p)
		k.running.Go(func() { k.runPod(p) })
	}
	if now.DeletionTimestamp != nil {
		k.pods[i].markDeleted()
	}
}

func (k *kubelet) program(container corev1.Container) string {
	name, _, _ := strings.Cut(container.Image, ":")
	return k.cluster.images[name]
}

func (k *kubelet) runPod(p *pod) {
	ctx, api := k.cluster.t.Context(), k.cluster.client.CoreV1().Pods(p.Namespace)
	if err := p.workload.start(); err != nil {
		k.cluster.t.Errorf("starting the pod %s/%s: %v\n%s", p.Namespace, p.Name, err, p.workload.log())
		<-p.deleted.Done()
	}
	for reported, last := false, false; p.ended.Err() == nil; time.Sleep(pollInterval) {
		if ready := p.workload.probe(); !reported || ready != last {
			reported, last = p.report(ready) == nil, ready
		}
	}
	for p.held.Load() && !p.lost.Load() && ctx.Err() == nil {
		time.Sleep(pollInterval)
	}
	grace, cancel := context.WithTimeout(ctx, time.Duration(*p.Spec.TerminationGracePeriodSeconds)*time.Second)
	defer cancel()
	p.workload.stop(grace)
	p.reportEnd()
	<-p.deleted.Done()
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(p.UID))}
	_ = api.Delete(ctx, p.Name, now) // It may be gone, or the API server away.
}

// exit ends the pod for good, whatever its restartPolicy: as Succeeded with the status 0, and else as Failed.
func (p *pod) exit(status int32) {
	p.exitStatus.Store(&status)
	p.markEnded()
}

// hold keeps the pod running once it is deleted, until release or the end of the test.
func (p *pod) hold(t *testing.T) (release func()) {
	p.held.Store(true)
	release = func() { p.held.Store(false) }
	context.AfterFunc(t.Context(), release)
	return release
}

// report tells the API server of the pod's readiness. That stands until the outcome of its probe changes.
func (p *pod) report(ready bool) error {
	return p.setStatus(corev1.PodRunning, ready, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: p.CreationTimestamp}})
}

func (p *pod) reportEnd() {
	const bySIGTERM = 128 + 15
	phase, end := corev1.PodFailed, &corev1.ContainerStateTerminated{ExitCode: *cmp.Or(p.exitStatus.Load(), new(int32(bySIGTERM))), Reason: "Error", FinishedAt: metav1.Now()}
	if end.ExitCode == 0 {
		phase, end.Reason = corev1.PodSucceeded, "Completed"
	}
	var more []corev1.PodCondition
	if p.lost.Load() {
		more = append(more, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByPodGC"})
	}
	_ = p.setStatus(phase, false, corev1.ContainerState{Terminated: end}, more...) // It may be gone.
}

func (p *pod) setStatus(phase corev1.PodPhase, ready bool, state corev1.ContainerState, more ...corev1.PodCondition) error {
	status := corev1.PodStatus{
		Phase: phase, PodIP: p.ip, PodIPs: []corev1.PodIP{{IP: p.ip}},
		Conditions: append(more, corev1.PodCondition{Type: corev1.PodReady, Status: conditionStatus(ready), LastTransitionTime: metav1.Now()}),
	}
	for _, container := range p.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{Name: container.Name, Image: container.Image, Ready: ready, State: state})
	}
	patch, _ := json.Marshal(object{"metadata": object{"uid": p.UID}, "status": status})
	_, err := p.cluster.client.CoreV1().Pods(p.Namespace).Patch(p.cluster.t.Context(), p.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err == nil {
		p.ready.Store(ready)
	}
	return err
}

// podsIn includes those that have ended.
func (k *kubelet) podsIn(namespace string) []*pod {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.pods), func(p *pod) bool { return p.Namespace != namespace })
}

// awaitPods waits until a selector has that many pods that have not ended, all of them ready.
func (n namespace) awaitPods(t *testing.T, selector string, count int) (pods []*pod) {
	t.Helper()
	wanted, err := labels.Parse(selector)
	must(t, err)
	eventually(t, func() error {
		pods = slices.DeleteFunc(n.podsIn(n.name), func(p *pod) bool { return p.ended.Err() != nil || !wanted.Matches(labels.Set(p.Labels)) })
		if len(pods) != count || slices.ContainsFunc(pods, func(p *pod) bool { return !p.ready.Load() }) {
			return fmt.Errorf("%s has %d pods, want %d that are all ready", selector, len(pods), count)
		}
		return nil
	})
	return pods
}

func (k *kubelet) showLogs(t *testing.T, namespace string) {
	for _, p := range k.podsIn(namespace) {
		if log := p.workload.log(); log != "" {
			t.Logf("the pod %s on %s:\n%s", p.Name, p.ip, log)
		}
	}
}
