//go:build interop

package interop

import (
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// firstNode is there from the start, and runs the gateway's pods.
const firstNode = "node"

func newNode(name string, resources, labels map[string]string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
	maps.Copy(node.Labels, labels)
	node.Status.Capacity = corev1.ResourceList{}
	for kind, amount := range resources {
		node.Status.Capacity[corev1.ResourceName(kind)] = resource.MustParse(amount)
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return node
}

func gpuNode(name string, gpus int, labels map[string]string) *corev1.Node {
	return newNode(name, map[string]string{"cpu": "96", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": strconv.Itoa(gpus)}, labels)
}

func (c *cluster) addNode(node *corev1.Node) error {
	_, err := c.client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{})
	return err
}

// removeNode takes a node away without warning. Its pods fail and are deleted, as they would be a minute later.
func (k *kubelet) removeNode(name string) error {
	err := k.cluster.client.CoreV1().Nodes().Delete(k.cluster.t.Context(), name, metav1.DeleteOptions{})
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.pods {
		if p.Spec.NodeName == name {
			p.lost.Store(true)
			p.markDeleted()
		}
	}
	return err
}

func conditionStatus(holds bool) corev1.ConditionStatus {
	if holds {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}
