package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/internal/control"
	"github.com/headway-gateway/headway/internal/kube/optin"
	"github.com/headway-gateway/headway/internal/kube/plan"
)

// A mark is what a pod's annotations say of its future. They outlast the leader that wrote them.
type mark int

const (
	unmarked mark = iota
	drain
	// remove is drain, with a deletion cost that makes the pod a ReplicaSet's first choice.
	remove
)

const lowestCost = "-2147483647"

func markOf(pod *corev1.Pod) mark {
	switch {
	case pod.Annotations[plan.DrainingAnnotation] != "true":
		return unmarked
	case pod.Annotations[corev1.PodDeletionCost] == lowestCost:
		return remove
	}
	return drain
}

// annotations returns a merge patch, which leaves alone a cost that someone else gave the pod.
func (m mark) annotations(pod *corev1.Pod) map[string]any {
	patch := map[string]any{plan.DrainingAnnotation: "true"}
	if m == unmarked {
		patch[plan.DrainingAnnotation] = nil
	}
	if m == remove {
		patch[corev1.PodDeletionCost] = lowestCost
	} else if pod.Annotations[corev1.PodDeletionCost] == lowestCost {
		patch[corev1.PodDeletionCost] = nil
	}
	return patch
}

// trimMember keeps what a driver needs. Status.Message is what holds the pod up, and a pod that has ended counts as deleted.
func trimMember(pod *corev1.Pod) *corev1.Pod {
	kept := plan.Trim(pod).(*corev1.Pod)
	kept.UID, kept.OwnerReferences, kept.DeletionTimestamp = pod.UID, pod.OwnerReferences, pod.DeletionTimestamp
	kept.Annotations = map[string]string{plan.DrainingAnnotation: pod.Annotations[plan.DrainingAnnotation], corev1.PodDeletionCost: pod.Annotations[corev1.PodDeletionCost]}
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		kept.DeletionTimestamp = &metav1.Time{}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			kept.Status.Message = fmt.Sprintf("the pod %s has no node: %.300s", pod.Name, c.Message)
		}
	}
	if why, _ := optin.Hold(pod); why != "" {
		kept.Status.Message = fmt.Sprintf("the pod %s waits: %.300s", pod.Name, why)
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && strings.HasSuffix(waiting.Reason, "BackOff") {
			kept.Status.Message = fmt.Sprintf("the pod %s is in %s", pod.Name, waiting.Reason)
		}
	}
	return kept
}

// A group is a member and its pods, of which it has none while it is only ordered.
type group struct {
	control.Member
	leader *corev1.Pod
	pods   []*corev1.Pod
	mark   mark
	// refused is set if any of its pods is.
	refused bool
}

func (g *group) isReady() bool { return g.leader != nil && len(g.leader.Status.Conditions) > 0 }

func (g *group) phase() control.Phase {
	switch {
	case g.mark != unmarked:
		return control.Draining
	case g.isReady():
		return control.Ready
	case g.refused:
		return control.Refused
	}
	return control.Starting
}

// A lineUp is a workload's pods, set against its scale.
type lineUp struct {
	// counted has one for each of the scale's replicas, by index if there is one.
	counted []*group
	// surplus are on their way out, or are a rollout's surge.
	surplus []*group
	// unsettled is set while it cannot be told which pod a lower scale would take.
	unsettled bool
}

// lineUp takes the pods that are not terminating, and a way to tell their marks.
func (w workload) lineUp(live []*corev1.Pod, first, replicas int, now time.Time, markOf func(*corev1.Pod) mark) (l lineUp) {
	groups, revisions := map[string]*group{}, map[string]bool{}
	for _, pod := range live {
		index, leads, ours := w.place(pod)
		if !ours {
			continue
		}
		id := pod.Name
		if w.isOrdered() {
			id = w.memberName(index)
		}
		g := cmp.Or(groups[id], &group{Member: control.Member{ID: id}})
		if from := plan.RefusedFrom(pod); !from.IsZero() && now.After(from) {
			g.refused = true
		}
		if groups[id], g.pods = g, append(g.pods, pod); leads {
			g.leader, g.mark, revisions[pod.Labels[templateHash]] = pod, markOf(pod), true
		}
	}
	for index := first; w.isOrdered() && index < first+replicas; index++ {
		id := w.memberName(index)
		// A StatefulSet may make no pod until the one before it is ready.
		stuck := index > first && l.counted[len(l.counted)-1].refused
		l.counted = append(l.counted, cmp.Or(groups[id], &group{Member: control.Member{ID: id}, refused: stuck}))
		delete(groups, id)
	}
	for _, g := range groups {
		l.surplus = append(l.surplus, g)
	}
	slices.SortFunc(l.surplus, func(a, b *group) int { return cmp.Or(a.rank()-b.rank(), strings.Compare(a.ID, b.ID)) })
	for len(l.counted) < replicas {
		next := &group{Member: control.Member{ID: fmt.Sprintf("%s (ordered, %d)", w.Name, len(l.counted)+1)}}
		if len(l.surplus) > 0 {
			next, l.surplus = l.surplus[0], l.surplus[1:]
		}
		l.counted = append(l.counted, next)
	}
	l.unsettled = len(revisions) > 1 || slices.ContainsFunc(l.surplus, func(g *group) bool { return g.isReady() && g.mark == unmarked })
	l.setPhases(w.isOrdered())
	return l
}

func (w workload) memberName(index int) string { return fmt.Sprintf("%s-%d", w.Name, index) }

// rank puts first those of a Deployment's pods that count towards its scale.
func (g *group) rank() int {
	switch {
	case g.mark == remove:
		return 3
	case g.isReady():
		return 0
	case g.refused:
		return 2
	}
	return 1
}

func (l lineUp) setPhases(ordered bool) {
	allAboveDrain, isTop := true, true
	for _, g := range slices.Backward(l.counted) {
		// Several may drain at once. One that is not up yet would be stopped at once, so it must be the highest.
		g.Phase = g.phase()
		g.Pinned = l.unsettled || ordered && !isTop && (!allAboveDrain || g.Phase == control.Starting || g.Phase == control.Refused)
		allAboveDrain, isTop = allAboveDrain && g.Phase == control.Draining, false
	}
	for _, g := range l.surplus {
		if g.Phase = control.Preparing; g.mark != unmarked {
			g.Phase = control.Stopping
		}
	}
}

func (l lineUp) find(id string) *group {
	if i := slices.IndexFunc(l.counted, func(g *group) bool { return g.ID == id }); i >= 0 {
		return l.counted[i]
	}
	return nil
}
