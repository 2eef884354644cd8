package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gw "sigs.k8s.io/gateway-api/apis/v1"
)

// A fault is why a condition is not as one would wish.
type fault struct{ reason, message string }

func faultf[R ~string](reason R, format string, args ...any) *fault {
	return &fault{string(reason), shorten(fmt.Sprintf(format, args...))}
}

// shorten stays far below the limit on one message, since a Gateway's status may hold some three hundred.
func shorten(message string) string {
	const longest = 2048
	if len(message) > longest {
		message = message[:longest] + "..."
	}
	return strings.ToValidUTF8(message, "")
}

type conditions = []metav1.Condition

// positive makes a condition that is true unless there is a fault.
func positive[T ~string](kind T, f *fault) metav1.Condition {
	if f == nil {
		return metav1.Condition{Type: string(kind), Status: metav1.ConditionTrue, Reason: string(kind)}
	}
	return metav1.Condition{Type: string(kind), Status: metav1.ConditionFalse, Reason: f.reason, Message: f.message}
}

// negative makes a condition whose truth is the fault.
func negative[T ~string](kind T, f *fault) metav1.Condition {
	return metav1.Condition{Type: string(kind), Status: metav1.ConditionTrue, Reason: f.reason, Message: f.message}
}

// mergeConditions leaves those of other writers in their places.
func mergeConditions(present, wanted conditions, generation int64, now time.Time) conditions {
	const most = 8
	merged := slices.DeleteFunc(slices.Clone(present), func(c metav1.Condition) bool {
		onlyIfTrue := c.Type == string(gw.RouteConditionPartiallyInvalid) || c.Type == string(gw.ListenerConditionOverlappingTLSConfig)
		return onlyIfTrue && meta.FindStatusCondition(wanted, c.Type) == nil
	})
	for _, c := range wanted {
		c.ObservedGeneration, c.LastTransitionTime = generation, metav1.NewTime(now)
		meta.SetStatusCondition(&merged, c)
	}
	return merged[:min(len(merged), most)]
}
