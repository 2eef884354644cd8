package kube

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/headway-gateway/headway/internal/kube/plan"
)

const (
	writesPerSecond = 50
	// writesPerPlan is how many are made before the newest plan is looked at again.
	writesPerPlan = 25
)

// A writer brings statuses into line with the plan in force.
type writer struct {
	client  *client
	current *atomic.Pointer[plan.Plan]
	planned signal
	pace    pace
	log     *slog.Logger
	limiter *rate.Limiter
	// failure is that of one object whose status cannot be written.
	failure atomic.Pointer[string]
}

// A version of an object is written once, or tried ever more slowly.
type version struct {
	kind            *kind
	name            plan.Name
	resourceVersion string
}

type attempt struct {
	next    time.Time
	delay   time.Duration
	failure string
}

func newWriter(client *client, current *atomic.Pointer[plan.Plan], pace pace, log *slog.Logger) *writer {
	return &writer{client: client, current: current, planned: make(signal, 1), pace: pace, log: log, limiter: rate.NewLimiter(writesPerSecond, writesPerPlan)}
}

func (w *writer) notes() []string {
	if failure := w.failure.Load(); failure != nil {
		return []string{*failure}
	}
	return nil
}

// run writes until the context ends.
func (w *writer) run(ctx context.Context) {
	defer w.failure.Store(nil)
	var attempts map[version]attempt
	for ctx.Err() == nil {
		if current := w.current.Load(); current != nil {
			attempts = w.pass(ctx, current.Updates(time.Now()), attempts)
		}
		soonest, failure := time.Hour, ""
		for _, a := range attempts {
			soonest, failure = min(soonest, time.Until(a.next)), max(failure, a.failure)
		}
		if failure == "" {
			w.failure.Store(nil)
		} else if w.failure.Swap(&failure) == nil {
			w.log.Warn("cannot write status", "problem", failure)
		}
		select {
		case <-ctx.Done():
		case <-w.planned:
		case <-time.After(soonest):
		}
	}
}

// pass makes some of the updates that are due, and returns how each one stands. Those that have waited longest go
// first, so that objects which keep failing or changing starve no others.
func (w *writer) pass(ctx context.Context, updates []plan.Object, before map[version]attempt) map[version]attempt {
	now, attempts := time.Now(), make(map[version]attempt, len(updates))
	for _, object := range updates {
		a, found := before[versionOf(object)]
		if !found {
			a.next = now
		}
		attempts[versionOf(object)] = a
	}
	slices.SortStableFunc(updates, func(a, b plan.Object) int { return attempts[versionOf(a)].next.Compare(attempts[versionOf(b)].next) })
	for _, object := range updates[:min(len(updates), writesPerPlan)] {
		v := versionOf(object)
		if attempts[v].next.After(now) || w.limiter.Wait(ctx) != nil {
			break
		}
		attempts[v] = w.write(ctx, v, object, attempts[v].delay)
	}
	return attempts
}

func (w *writer) write(ctx context.Context, v version, object plan.Object, lastDelay time.Duration) attempt {
	longest := 5 * w.pace.lastRetry
	a := attempt{delay: min(max(2*lastDelay, w.pace.firstRetry), longest)}
	switch written, err := w.client.updateStatus(ctx, v.kind, object); {
	case err == nil && written != v.resourceVersion, apierrors.IsConflict(err):
		a.delay = longest // The watch is about to bring a newer version.
	case err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil:
		if t := diagnose("update", v.kind.String()+"/status", v.name.Namespace, err); t.level != outage {
			a.failure = fmt.Sprintf("the status of %s %s is not written: %.1000s", v.kind.name, v.name.Name, t.text)
		}
	}
	a.next = time.Now().Add(a.delay)
	return a
}

func versionOf(object plan.Object) version {
	i := slices.IndexFunc(kinds, func(k *kind) bool { return reflect.TypeOf(k.object) == reflect.TypeOf(object) })
	return version{kinds[i], plan.NameOf(object), object.GetResourceVersion()}
}
