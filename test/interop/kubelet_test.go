//go:build interop

package interop

import (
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
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// A kubelet stands in for those of all nodes. It gives each bound pod an address, runs it, reports its readiness
// and finishes its deletion. A pod runs as processes if programs has its image, and else as a mock engine.
type kubelet struct {
	cluster    *cluster
	programs   map[string]string // by the image's name, without its tag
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
	deleted     context.Context
	markDeleted context.CancelFunc
}

type workload interface {
	start() error
	probe() bool
	// stop ends it gently until ctx ends, and then by force.
	stop(ctx context.Context)
	log() string
}

func startKubelet(c *cluster) *kubelet {
	k := &kubelet{cluster: c, lastIP: netip.MustParseAddr("10.244.0.1"), programs: map[string]string{
		"headway": gatewayBinary, "envoyproxy/envoy": installed(c.t, "envoy/bin/envoy"), "lwepp": installed(c.t, "lwepp/lwepp"),
	}}
	core := c.client.CoreV1().RESTClient()
	k.configMaps = c.follow(core, "configmaps", &corev1.ConfigMap{}, nil)
	c.follow(core, "pods", &corev1.Pod{}, cache.ResourceEventHandlerFuncs{AddFunc: k.see, UpdateFunc: func(_, now any) { k.see(now) }})
	c.t.Cleanup(k.running.Wait)
	return k
}

func (k *kubelet) addNode(t *testing.T, name string, resources map[string]string) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
	node.Status.Capacity = corev1.ResourceList{}
	for kind, amount := range resources {
		node.Status.Capacity[corev1.ResourceName(kind)] = resource.MustParse(amount)
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	_, err := k.cluster.client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	must(t, err)
}

func (k *kubelet) see(object any) {
	now := object.(*corev1.Pod)
	k.mu.Lock()
	defer k.mu.Unlock()
	if now.Spec.NodeName == "" || k.cluster.t.Context().Err() != nil {
		return
	}
	i := slices.IndexFunc(k.pods, func(p *pod) bool { return p.UID == now.UID })
	if i < 0 {
		k.lastIP = k.lastIP.Next()
		p := &pod{Pod: now, ip: k.lastIP.String(), cluster: k.cluster}
		p.deleted, p.markDeleted = context.WithCancel(k.cluster.t.Context())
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
	return k.programs[name]
}

func (k *kubelet) runPod(p *pod) {
	ctx, api := k.cluster.t.Context(), k.cluster.client.CoreV1().Pods(p.Namespace)
	if err := p.workload.start(); err != nil {
		k.cluster.t.Errorf("starting the pod %s/%s: %v\n%s", p.Namespace, p.Name, err, p.workload.log())
		<-p.deleted.Done()
	}
	for reported, last := false, false; p.deleted.Err() == nil; time.Sleep(pollInterval) {
		if ready := p.workload.probe(); !reported || ready != last {
			reported, last = p.report(ready) == nil, ready
		}
	}
	grace, cancel := context.WithTimeout(ctx, time.Duration(*p.Spec.TerminationGracePeriodSeconds)*time.Second)
	defer cancel()
	p.workload.stop(grace)
	_ = api.Delete(ctx, p.Name, *metav1.NewDeleteOptions(0)) // It fails only while the API server is away.
}

// report tells the API server of the pod's readiness. That stands until the outcome of its probe changes.
func (p *pod) report(ready bool) error {
	status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[ready]
	patch, _ := json.Marshal(object{"status": corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: p.ip, PodIPs: []corev1.PodIP{{IP: p.ip}},
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: metav1.Now()}},
	}})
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

// awaitPods waits until a selector has that many pods that are not being deleted, all of them ready.
func (n namespace) awaitPods(t *testing.T, selector string, count int) (pods []*pod) {
	t.Helper()
	wanted, err := labels.Parse(selector)
	must(t, err)
	eventually(t, func() error {
		pods = slices.DeleteFunc(n.podsIn(n.name), func(p *pod) bool { return p.deleted.Err() != nil || !wanted.Matches(labels.Set(p.Labels)) })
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
