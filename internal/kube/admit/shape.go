package admit

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/headway-gateway/headway/admission"
	"github.com/headway-gateway/headway/internal/manifests"
)

// Volcano's shared GPUs are asked for in cards, in MiB of each, and in percent of each.
const (
	sharedCards   corev1.ResourceName = "volcano.sh/vgpu-number"
	sharedMemory  corev1.ResourceName = "volcano.sh/vgpu-memory"
	sharedCores   corev1.ResourceName = "volcano.sh/vgpu-cores"
	sharedPercent corev1.ResourceName = "volcano.sh/vgpu-memory-percentage"
)

// A shape is the room that one pod takes.
type shape struct {
	resources admission.Resources
	gpuMemory int64
}

func shapeOf(spec *corev1.PodSpec) shape {
	requests := requestsOf(spec)
	s := shape{resources: manifests.Resources(requests)}
	amount := func(name corev1.ResourceName) float64 { return new(requests[name]).AsApproximateFloat64() }
	if cards := amount(sharedCards); cards > 0 {
		s.resources["gpu"], s.gpuMemory = cards, int64(min(amount(sharedMemory), 1<<30))<<20
		if percent := max(amount(sharedCores), amount(sharedPercent)); cards == 1 && s.gpuMemory == 0 && percent > 0 {
			s.resources["gpu"] = min(percent/100, 1)
		}
	}
	maps.DeleteFunc(s.resources, func(_ string, amount float64) bool { return amount <= 0 })
	s.resources["pods"] = 1
	return s
}

func requestsOf(spec *corev1.PodSpec) corev1.ResourceList {
	return resource.PodRequests(&corev1.Pod{Spec: *spec}, resource.PodResourcesOptions{})
}

// asPod returns a template's spec with what the API server adds to its pods: a limit stands for a missing request, and
// most clusters let a pod tolerate the taint that is named for its device.
func asPod(template *corev1.PodSpec) *corev1.PodSpec {
	spec := template.DeepCopy()
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			requests := corev1.ResourceList{}
			maps.Copy(requests, c.Resources.Limits)
			maps.Copy(requests, c.Resources.Requests)
			containers[i].Resources.Requests = requests
		}
	}
	for _, device := range devicesOf(spec) {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: string(device), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	return spec
}

// devicesOf returns the extended resources that it asks for, each of which its node must have by that very name.
func devicesOf(spec *corev1.PodSpec) (devices []corev1.ResourceName) {
	for name, amount := range requestsOf(spec) {
		if strings.Contains(string(name), "/") && !amount.IsZero() && name != sharedCores && name != sharedPercent {
			devices = append(devices, name)
		}
	}
	slices.Sort(devices)
	return devices
}

func (s shape) needsAccelerator() bool { return s.resources["gpu"] > 0 }

// covering returns the smallest shape that holds either.
func (s shape) covering(other shape) shape {
	if s.covers(other) {
		return s
	}
	both := shape{resources: maps.Clone(other.resources), gpuMemory: max(s.gpuMemory, other.gpuMemory)}
	for name, amount := range s.resources {
		both.resources[name] = max(both.resources[name], amount)
	}
	return both
}

func (s shape) covers(other shape) bool {
	for name, amount := range other.resources {
		if amount > s.resources[name] {
			return false
		}
	}
	return other.gpuMemory <= s.gpuMemory
}

// A constraint is what one pod asks of a node, apart from room.
type constraint struct {
	key         string
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
	devices     []corev1.ResourceName
}

func constraintOf(spec *corev1.PodSpec, further []corev1.Toleration) constraint {
	c := constraint{affinity: nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *spec}), tolerations: slices.Concat(spec.Tolerations, further), devices: devicesOf(spec)}
	text, _ := json.Marshal([]any{spec.NodeSelector, requiredTerms(spec), c.tolerations, c.devices}) // they hold only plain values
	sum := sha256.Sum256(text)
	c.key = string(sum[:16])
	return c
}

func (c constraint) allows(n *corev1.Node) bool {
	matches, _ := c.affinity.Match(n) // a term that cannot be read matches nothing, as in the scheduler
	_, tainted := scheduling.FindMatchingUntoleratedTaint(klog.Logger{}, n.Spec.Taints, c.tolerations, func(t *corev1.Taint) bool {
		// A node that is cordoned or not ready counts as unhealthy instead, so that a gang waits for it to come back.
		return t.Effect != corev1.TaintEffectPreferNoSchedule && t.Key != corev1.TaintNodeUnschedulable && (isReady(n) || !strings.HasPrefix(t.Key, "node.kubernetes.io/"))
	}, true)
	return matches && !tainted && !slices.ContainsFunc(c.devices, func(name corev1.ResourceName) bool { return new(n.Status.Allocatable[name]).IsZero() })
}

func requiredTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// keepsApart reports whether two such pods cannot share a node.
func keepsApart(spec *corev1.PodSpec) bool {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		if slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 || spec.HostNetwork }) {
			return true
		}
	}
	return slices.ContainsFunc(antiAffinity(spec), func(t corev1.PodAffinityTerm) bool { return t.TopologyKey == corev1.LabelHostname })
}

func antiAffinity(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	if a := spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// dependsOnOthers reports whether its node depends on volumes, claims or other pods, of which only the scheduler knows.
func dependsOnOthers(spec *corev1.PodSpec) bool {
	a := spec.Affinity
	return keepsApart(spec) || len(spec.Volumes)+len(spec.ResourceClaims)+len(antiAffinity(spec)) > 0 ||
		a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.DoNotSchedule })
}
