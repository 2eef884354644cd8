package gke

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headway-gateway/headway/internal/snapshot"
)

// A Report lists the PodSnapshots of a workload's policy, the newest first.
type Report struct {
	Snapshots []Listed `json:"snapshots"`
	// NodePools have a node on which one of them is valid.
	NodePools []string `json:"nodePools"`
}

// Listed is one PodSnapshot. Its state may also be "unknown".
type Listed struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	snapshot.Verdict
	Key snapshot.Key `json:"key,omitempty"`
	// Recorded is set once the key will outlast the pod that the snapshot was taken of.
	Recorded bool     `json:"recorded"`
	Nodes    []string `json:"nodes,omitempty"`
	// Planned is what the upgrade would make of it.
	Planned *snapshot.Verdict `json:"planned,omitempty"`
}

type podSnapshot struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		PolicyName string `json:"policyName"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// List judges each snapshot, and changes nothing. The upgrade has new values for NodeFields, or is empty.
func (w *Workload) List(ctx context.Context, upgrade map[string]string) (Report, error) {
	r := Report{Snapshots: []Listed{}, NodePools: []string{}}
	for field := range upgrade {
		if !slices.Contains(NodeFields, field) {
			return r, fmt.Errorf("%q is not one of %s", field, strings.Join(NodeFields, ", "))
		}
	}
	found, err := w.api.Resource(gke.WithResource("podsnapshots")).Namespace(w.namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return r, fmt.Errorf("the cluster has no Pod Snapshots: %s is not served", gke)
	} else if err != nil {
		return r, err
	}
	nodes, allowed, err := w.nodes(ctx)
	if err != nil {
		return r, err
	}
	for _, item := range found.Items {
		var s podSnapshot
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &s); err != nil {
			return r, fmt.Errorf("PodSnapshot %s: %w", item.GetName(), err)
		} else if s.Spec.PolicyName != w.name {
			continue
		}
		l := Listed{Name: item.GetName(), Created: item.GetCreationTimestamp().Time}
		if l.Recorded = json.Unmarshal([]byte(s.Metadata.Annotations[keyAnnotation]), &l.Key) == nil; !l.Recorded {
			if l.Key, err = w.originKey(ctx, s, nodes); err != nil && !apierrors.IsNotFound(err) {
				return r, err
			}
		}
		switch {
		case !meta.IsStatusConditionTrue(s.Status.Conditions, "Ready"):
			l.State, l.Reason = "unusable", "it is not ready"
		case l.Key == nil:
			l.State, l.Reason = "unknown", "its pod or node went before its key was recorded"
		default:
			if l.Verdict, l.Nodes = judge(l.Key, w.Spec.Template, allowed, nil); len(upgrade) > 0 {
				planned, _ := judge(l.Key, w.Spec.Template, allowed, upgrade)
				l.Planned = &planned
			}
		}
		r.add(l, allowed)
	}
	slices.SortStableFunc(r.Snapshots, func(a, b Listed) int { return b.Created.Compare(a.Created) })
	slices.Sort(r.NodePools)
	return r, nil
}

func (r *Report) add(l Listed, nodes []corev1.Node) {
	r.Snapshots = append(r.Snapshots, l)
	for _, node := range nodes {
		if pool := node.Labels[nodePoolLabel]; pool != "" && !slices.Contains(r.NodePools, pool) && slices.Contains(l.Nodes, node.Name) {
			r.NodePools = append(r.NodePools, pool)
		}
	}
}

// originKey goes by the template that the pod was made from, since admission adds to the pod itself. It may be nil.
func (w *Workload) originKey(ctx context.Context, s podSnapshot, nodes []corev1.Node) (_ snapshot.Key, err error) {
	var pod corev1.Pod
	name := s.Metadata.Annotations["podsnapshot.gke.io/origin-pod"]
	if name == "" {
		return nil, nil
	} else if err := w.get(ctx, core.WithResource("pods"), name, &pod); err != nil {
		return nil, err
	}
	owner, node := metav1.GetControllerOf(&pod), slices.IndexFunc(nodes, func(n corev1.Node) bool { return n.Name == pod.Spec.NodeName })
	if owner == nil || node < 0 || pod.CreationTimestamp.After(s.Metadata.CreationTimestamp.Time) { // a later pod may have its name
		return nil, nil
	}
	var revision struct {
		Data templated `json:"data"`
	}
	if owner.Kind == "StatefulSet" {
		err = w.get(ctx, apps.WithResource("controllerrevisions"), pod.Labels["controller-revision-hash"], &revision)
	} else {
		err = w.get(ctx, apps.WithResource("replicasets"), owner.Name, &revision.Data)
	}
	if err != nil {
		return nil, err
	}
	return keyOf(revision.Data.Spec.Template, &nodes[node]), nil
}

// Record writes each key that is known onto its PodSnapshot.
func (w *Workload) Record(ctx context.Context, r Report) error {
	for i, l := range r.Snapshots {
		if l.Recorded || l.Key == nil {
			continue
		}
		key, _ := json.Marshal(l.Key) // both hold only strings
		patch, _ := json.Marshal(object{"metadata": object{"annotations": object{keyAnnotation: string(key)}}})
		if _, err := w.api.Resource(gke.WithResource("podsnapshots")).Namespace(w.namespace).Patch(ctx, l.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return fmt.Errorf("recording the key of %s: %w", l.Name, err)
		}
		r.Snapshots[i].Recorded = true
	}
	return nil
}
