//go:build interop

package interop

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

var provisioningRequests = schema.GroupVersionResource{Group: "autoscaling.x-k8s.io", Version: "v1", Resource: "provisioningrequests"}

// A nodeAutoscaler stands in for the cluster's. It answers each ProvisioningRequest from the first of its stocks that
// suits the template, with a node for each pod. As the real one does, it says Provisioned before the nodes are there.
type nodeAutoscaler struct {
	namespace
	mu       sync.Mutex
	stocks   []*nodeStock
	answered map[types.UID]bool
}

// A nodeStock is nodes of one kind, each with 8 GPUs.
type nodeStock struct {
	name   string
	labels map[string]string
	// taints are those of the labels that keep pods off.
	taints []string
	// left may be too few for a request, which then gets those.
	left int
	// While it is paused, requests are left without an answer.
	paused bool
	made   int
	asked  []*unstructured.Unstructured
}

func (n namespace) startAutoscaler(t *testing.T) *nodeAutoscaler {
	a := &nodeAutoscaler{namespace: n, answered: map[types.UID]bool{}}
	var running sync.WaitGroup
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(2 * pollInterval) {
			if err := a.scan(); err != nil && t.Context().Err() == nil {
				t.Logf("the node autoscaler: %v", err)
			}
		}
	})
	t.Cleanup(running.Wait)
	return a
}

func (a *nodeAutoscaler) locked(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

func (a *nodeAutoscaler) scan() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	requests, err := a.dynamic.Resource(provisioningRequests).Namespace(a.name).List(a.t.Context(), metav1.ListOptions{})
	for i := 0; err == nil && i < len(requests.Items); i++ {
		if request := &requests.Items[i]; !a.answered[request.GetUID()] {
			err = a.answer(request)
		}
	}
	return err
}

func (a *nodeAutoscaler) answer(request *unstructured.Unstructured) error {
	sets, _, _ := unstructured.NestedSlice(request.Object, "spec", "podSets")
	name, _, _ := unstructured.NestedString(sets[0].(object), "podTemplateRef", "name")
	count, _, _ := unstructured.NestedInt64(sets[0].(object), "count")
	template, err := a.client.CoreV1().PodTemplates(a.name).Get(a.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	stock := new(nodeStock)
	if at := slices.IndexFunc(a.stocks, func(s *nodeStock) bool { return s.suits(template.Template.Spec) }); at >= 0 {
		stock = a.stocks[at]
	}
	if stock.paused {
		return nil
	}
	a.answered[request.GetUID()], stock.asked = true, append(stock.asked, request)
	if stock.left == 0 {
		return a.setCondition(request, "Provisioned", false, "CapacityIsNotFound")
	}
	err = a.setCondition(request, "Provisioned", true, "CapacityIsProvisioned")
	for ; err == nil && count > 0 && stock.left > 0; count, stock.left = count-1, stock.left-1 {
		stock.made++
		err = a.addNode(stock.node())
	}
	return err
}

func (a *nodeAutoscaler) setCondition(request *unstructured.Unstructured, kind string, holds bool, reason string) error {
	now := time.Now().UTC().Format(time.RFC3339)
	patch := fmt.Sprintf(`{"status": {"conditions": [{"type": "Accepted", "status": "True", "reason": "Accepted", "lastTransitionTime": %q},
		{"type": %q, "status": %q, "reason": %q, "lastTransitionTime": %[1]q}]}}`, now, kind, conditionStatus(holds), reason)
	_, err := a.dynamic.Resource(provisioningRequests).Namespace(a.name).Patch(a.t.Context(), request.GetName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	return err
}

func (s *nodeStock) node() *corev1.Node {
	node := gpuNode(fmt.Sprint(s.name, "-", s.made), 8, maps.Clone(s.labels))
	for _, key := range s.taints {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: s.labels[key], Effect: corev1.TaintEffectNoSchedule})
	}
	return node
}

func (s *nodeStock) suits(pod corev1.PodSpec) bool {
	node := s.node()
	node.Labels[corev1.LabelHostname] = "next"
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod}).Match(node)
	_, keptOff := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Tolerations, nil, false)
	return matches && !keptOff
}
