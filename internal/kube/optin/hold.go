package optin

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Volcano is its scheduler's name.
const Volcano = "volcano"

// Hold says why an admitter keeps a pod from starting, and from when that counts as a refusal. The time is zero if the
// pod is not held, or room is being made for it. Every gated pod is held at first, and Kueue and Volcano do not tell a
// pod what they plan for it, so only a long silence counts.
func Hold(pod *corev1.Pod) (why string, refusedFrom time.Time) {
	const patience = 5 * time.Second
	born := cmp.Or(pod.CreationTimestamp.Time, time.Unix(0, 0))
	switch waiting, gates := pod.Annotations[WaitingAnnotation], pod.Spec.SchedulingGates; {
	case IsGated(&pod.Spec) && strings.HasPrefix(waiting, "coming: "):
		return waiting, time.Time{}
	case IsGated(&pod.Spec) && strings.HasPrefix(waiting, "refused: "):
		return waiting, time.Unix(0, 0)
	case len(gates) > 0:
		return "it has the gate " + gates[0].Name, born.Add(patience)
	case pod.Spec.SchedulerName != Volcano || pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != "":
		return "", time.Time{}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled {
			why = c.Message
		}
	}
	return cmp.Or(why, "Volcano has not placed it"), born.Add(patience)
}
