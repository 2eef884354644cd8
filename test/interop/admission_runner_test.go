//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

// A podRunner stands in for all that would create and run pods. One counts as admitted, and starts to run, when its gate is gone.
type podRunner struct {
	*cluster
	ctx  context.Context // ends with the first failure
	fail context.CancelCauseFunc
	// calls bounds those in flight, so that the API server sheds none.
	calls chan struct{}

	mu       sync.Mutex
	attempts map[string]*attempt // by namespace and name
	inCohort map[string]int64    // CPUs
	totals   podTotals
}

type podTotals struct {
	admissions   int
	cpuSeconds   float64
	mostInCohort int64
}

// An attempt is one pod of a workload.
type attempt struct {
	admitted, gone chan struct{}
	admittedAt     time.Time
	isGone         bool
}

func startPodRunner(t *testing.T, c *cluster) *podRunner {
	const longestStudy, mostCalls = 20 * time.Minute, 64
	ctx, cancel := context.WithTimeoutCause(t.Context(), longestStudy, errors.New("the workloads have not ended in time"))
	t.Cleanup(cancel)
	r := &podRunner{cluster: c, calls: make(chan struct{}, mostCalls), attempts: map[string]*attempt{}, inCohort: map[string]int64{}}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	c.follow(c.client.CoreV1().RESTClient(), "pods", &corev1.Pod{}, cache.ResourceEventHandlerFuncs{
		AddFunc: r.onChange, UpdateFunc: func(_, pod any) { r.onChange(pod) }, DeleteFunc: r.onDelete,
	})
	return r
}

func (r *podRunner) err() error { return context.Cause(r.ctx) }

func (r *podRunner) seen() podTotals {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.totals
}

func (r *podRunner) attemptOf(pod *corev1.Pod) *attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := pod.Namespace + "/" + pod.Name
	if r.attempts[key] == nil {
		r.attempts[key] = &attempt{admitted: make(chan struct{}), gone: make(chan struct{})}
	}
	return r.attempts[key]
}

func cpusOf(pod *corev1.Pod) int64 { return pod.Spec.Containers[0].Resources.Requests.Cpu().Value() }

func (r *podRunner) onChange(object any) {
	pod := object.(*corev1.Pod)
	if pod.DeletionTimestamp != nil { // it has no node, so nothing of it is left to stop
		r.onDelete(pod)
	} else if a := r.attemptOf(pod); a.admittedAt.IsZero() && !optin.IsGated(&pod.Spec) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.inCohort[cohortOf(pod.Namespace)] += cpusOf(pod)
		r.totals.admissions++
		r.totals.mostInCohort, a.admittedAt = max(r.totals.mostInCohort, r.inCohort[cohortOf(pod.Namespace)]), time.Now()
		close(a.admitted)
	}
}

func (r *podRunner) onDelete(object any) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		r.fail(errors.New("the runner's watch fell behind, so its figures would be wrong"))
		return
	}
	a := r.attemptOf(pod)
	if a.isGone {
		return
	}
	defer close(a.gone)
	if a.isGone = true; !a.admittedAt.IsZero() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.inCohort[cohortOf(pod.Namespace)] -= cpusOf(pod)
		r.totals.cpuSeconds += float64(cpusOf(pod)) * time.Since(a.admittedAt).Seconds()
	}
}

func (r *podRunner) create(pod *corev1.Pod) error {
	r.calls <- struct{}{}
	defer func() { <-r.calls }()
	_, err := r.client.CoreV1().Pods(pod.Namespace).Create(r.ctx, pod, metav1.CreateOptions{})
	return err
}

// runToEnd deletes the pod once it has run that long. After an eviction it makes another, which starts from the beginning.
func (r *podRunner) runToEnd(pod *corev1.Pod, run time.Duration) (wait time.Duration, evictions int) {
	for began, name := time.Now(), pod.Name; r.err() == nil; evictions++ {
		pod.Name = fmt.Sprint(name, "-", evictions)
		a := r.attemptOf(pod)
		if err := r.create(pod); err != nil {
			r.fail(err)
		}
		if r.lasts(a, run) {
			if err := r.client.CoreV1().Pods(pod.Namespace).Delete(r.ctx, pod.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				r.fail(err)
			}
			return a.admittedAt.Sub(began), evictions
		}
	}
	return 0, evictions
}

func (r *podRunner) lasts(a *attempt, run time.Duration) bool {
	var ends <-chan time.Time
	for admitted := a.admitted; ; {
		select {
		case <-admitted:
			admitted, ends = nil, time.After(run)
		case <-ends:
			return true
		case <-a.gone:
			return false
		case <-r.ctx.Done():
			return false
		}
	}
}

func (r *podRunner) inParallel(count int, work func(i int) error) {
	var group errgroup.Group
	group.SetLimit(cap(r.calls))
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	if err := group.Wait(); err != nil {
		r.fail(err)
	}
}

// awaitAdmissions gives up if they stall.
func (r *podRunner) awaitAdmissions(t *testing.T, want int) {
	for had := r.seen().admissions; had < want; had = r.seen().admissions {
		eventually(t, func() error { return wanting(r.seen().admissions > had, "%d of %d pods are admitted", had, want) })
	}
}
