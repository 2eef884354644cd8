package kube

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// A sink takes what a watcher reads.
type sink interface {
	cache.ReflectorStore
	// replace takes a listing that is trimmed already, or none and why there is none to be had.
	replace(list []any, refusal string)
	// lag takes why what it has may be out of date, or nil.
	lag(why *string)
}

// A watcher keeps a sink up to date, and tells health how its calls fare.
type watcher struct {
	scope
	sink
	cluster *Cluster
	// version is the one that the API server serves.
	version string
	listed  bool
	// refusedSince is when listing began to be refused.
	refusedSince time.Time
	// endWatch frees the last watch's deadline.
	endWatch context.CancelFunc
	// listing is held by a list call, which the reflector leaves behind when it is stopped.
	listing sync.Mutex
}

func (w *watcher) run(ctx context.Context) {
	defer func() {
		w.listing.Lock()
		defer w.listing.Unlock()
		w.cluster.health.leave(w)
	}()
	pace := w.cluster.pace
	first := wait.Backoff{Duration: pace.firstRetry, Cap: pace.lastRetry, Factor: 2, Jitter: 0.2, Steps: math.MaxInt32}
	if w.kind.optional() {
		first.Cap *= 3
	}
	calls := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}, w)
	reflector := cache.NewReflectorWithOptions(calls, nil, w.sink, cache.ReflectorOptions{Name: w.kind.String(), Logger: &klog.Logger{}, Backoff: new(first)})
	for backoff := first; ctx.Err() == nil; sleep(ctx, backoff.Step()) {
		began := time.Now()
		// The calls have reported their own errors.
		if err := reflector.ListAndWatchWithContext(ctx); err == nil && time.Since(began) > pace.lastRetry {
			backoff = first
		}
	}
}

// IsWatchListSemanticsUnSupported makes the reflector list before it watches. Its other way hides refusals, and
// sleeps through a cancellation.
func (w *watcher) IsWatchListSemanticsUnSupported() bool { return true }

func (w *watcher) list(ctx context.Context, _ metav1.ListOptions) (list runtime.Object, err error) {
	w.listing.Lock()
	defer w.listing.Unlock()
	for _, w.version = range w.kind.versions {
		if list, err = w.cluster.client.list(ctx, w.scope, w.version); !apierrors.IsNotFound(err) {
			break
		}
	}
	if err == nil {
		w.listed, w.refusedSince = true, time.Time{}
	} else if ctx.Err() == nil {
		w.giveUpAfter(w.failed("list", err), err)
	}
	return list, err
}

func (w *watcher) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if w.endWatch != nil {
		w.endWatch()
	}
	// A server that hangs does not keep to the timeout that it is sent.
	bounded, end := context.WithTimeout(ctx, time.Duration(*options.TimeoutSeconds)*time.Second+time.Minute)
	w.endWatch = end
	events, err := w.cluster.client.watch(bounded, w.scope, w.version, options)
	if err == nil {
		w.lag(nil)
		w.cluster.health.report(w, trouble{})
	} else if ctx.Err() == nil {
		w.failed("watch", err)
	}
	return events, err
}

func (w *watcher) failed(verb string, err error) trouble {
	what := w.kind.String()
	if w.name != "" {
		what += fmt.Sprintf(" named %q", w.name)
	}
	t := diagnose(verb, what, w.namespace, err)
	if apierrors.IsNotFound(err) && !w.kind.builtIn {
		t.text = fmt.Sprintf("the CRD %s is not installed", w.kind)
		if w.kind == inferencePools && !needsPools(w.cluster.currentSettings()) {
			t.level = remark
		}
	}
	switch {
	case t.level == refusal && w.kind.optional() && apierrors.IsNotFound(err):
		t.level = fine
	case t.level == refusal && (w.kind == secrets || w.kind.optional()):
		t.level = remark
	}
	w.lag(&t.text)
	w.cluster.health.report(w, t)
	return t
}

// giveUpAfter counts a kind that is not installed as having no objects, and likewise what can be done without.
// Any other failure leaves what was last read.
func (w *watcher) giveUpAfter(t trouble, err error) {
	dispensable := w.kind == secrets || w.kind.optional() || apierrors.IsNotFound(err) && !w.kind.builtIn
	denied := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
	if t.level == outage || !dispensable || w.listed && !denied {
		w.refusedSince = time.Time{}
		return
	}
	if w.refusedSince.IsZero() {
		w.refusedSince = time.Now()
	}
	if !w.listed || time.Since(w.refusedSince) > w.cluster.pace.disbelief {
		w.replace(nil, t.text)
	}
}
