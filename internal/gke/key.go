// Package gke sets up GKE's Pod Snapshots for a workload, and tells which of them are still valid. GKE takes and
// restores them, and starts a pod cold without a word when none fits. Nothing here has been run on GKE.
package gke

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/headway-gateway/headway/internal/snapshot"
)

const (
	// modelLabel, on a pod's template, is a digest of the weights, which GKE does not look at.
	modelLabel = "headway-gateway.github.io/model-digest"
	// keyAnnotation holds a PodSnapshot's key, as JSON. Another format would get another name.
	keyAnnotation = "headway-gateway.github.io/key-v1"

	nodePoolLabel = "cloud.google.com/gke-nodepool"
	gpuResource   = "nvidia.com/gpu"
)

// NodeFields are the parts of a key that the node decides.
var NodeFields = []string{"architecture", "gpuDriver", "gvisor", "machine"}

// keyOf leaves out what only places a pod. With a nil node it has no NodeFields.
func keyOf(template corev1.PodTemplateSpec, node *corev1.Node) snapshot.Key {
	spec, usesGPUs := template.Spec, false
	parts := []any{spec.RuntimeClassName, spec.SecurityContext, spec.Volumes}
	var images []string
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		gpus := c.Resources.Limits[gpuResource]
		parts = append(parts, c.Name, c.Command, c.Args, c.WorkingDir, c.Env, c.EnvFrom, c.Ports, c.VolumeMounts, c.SecurityContext, gpus.Value())
		images, usesGPUs = append(images, c.Image), usesGPUs || !gpus.IsZero()
	}
	text, _ := json.Marshal(parts) // the API's types always encode
	key := snapshot.Key{"spec": fmt.Sprintf("sha256:%x", sha256.Sum256(text)), "image": strings.Join(images, " ")}
	if digest := template.Labels[modelLabel]; digest != "" {
		key["model"] = digest
	}
	if node == nil {
		return key
	}
	key["machine"], key["architecture"] = cmp.Or(node.Labels["cloud.google.com/machine-family"], "unknown"), cmp.Or(node.Labels[corev1.LabelArchStable], "unknown")
	// A node does not say which gVisor it has, but that comes with its version of GKE.
	key["gvisor"] = cmp.Or(node.Status.NodeInfo.KubeletVersion, "unknown")
	if usesGPUs {
		key["gpuDriver"] = cmp.Or(node.Annotations["cloud.google.com/cuda.driver-version.full"], node.Labels["cloud.google.com/gke-gpu-driver-version"], "unknown")
	}
	return key
}

// differences looks at NodeFields only if the present key has them.
func differences(was, now snapshot.Key) (all []snapshot.Difference) {
	fields := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now))
	slices.Sort(fields)
	for _, field := range slices.Compact(fields) {
		if was[field] != now[field] && (now[field] != "" || !slices.Contains(NodeFields, field)) {
			all = append(all, snapshot.Difference{Field: field, Was: was[field], Now: now[field]})
		}
	}
	return all
}

// judge returns the nodes on which a snapshot would be restored. If there is none, it goes by the nearest.
func judge(was snapshot.Key, template corev1.PodTemplateSpec, nodes []corev1.Node, upgrade map[string]string) (v snapshot.Verdict, fitting []string) {
	v.Differences = differences(was, keyOf(template, nil))
	for i, node := range nodes {
		now := keyOf(template, &node)
		for field, value := range upgrade {
			if now[field] != "" {
				now[field] = value
			}
		}
		found := differences(was, now)
		if len(found) == 0 {
			fitting = append(fitting, node.Name)
		}
		if i == 0 || len(found) < len(v.Differences) {
			v.Differences = found
		}
	}
	var reasons []string
	for _, d := range v.Differences {
		reasons = append(reasons, d.String())
	}
	switch {
	case len(reasons) > 0:
		v.State, v.Reason = "stale", strings.Join(reasons, "; ")
	case len(nodes) == 0:
		v.State, v.Reason = "unknown", "the template fits, and there is no node to compare with"
	default:
		v.State = "valid"
	}
	return v, fitting
}
