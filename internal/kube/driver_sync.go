package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// marksPerPass is how many pods are written to before the scale is looked at again.
const marksPerPass = 25

// run makes all of a driver's calls, one after another, so that it never reads what is older than its own write.
func (d *driver) run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer d.cluster.health.leave(d)
	pace := d.cluster.pace
	for retry := pace.firstRetry; ; sleep(ctx, pace.gather) {
		t, rest, changed := d.sync(ctx), pace.poll, d.store.changed
		if ctx.Err() != nil {
			return
		}
		d.mu.Lock()
		d.failure = t.text
		d.mu.Unlock()
		if d.cluster.health.report(d, t); t.level == fine {
			retry = pace.firstRetry
		} else {
			rest, retry, changed = retry, min(2*retry, pace.lastRetry), nil
		}
		select {
		case <-d.closed:
			d.handBack(ctx)
			return
		case <-ctx.Done():
		case <-changed:
		case <-d.ordered:
		case <-time.After(rest):
		}
	}
}

func (d *driver) sync(ctx context.Context) trouble {
	state, err := d.cluster.client.readWorkload(ctx, d.workload)
	if err != nil {
		t := d.diagnose("get", "", err)
		if apierrors.IsNotFound(err) {
			t.text = d.String() + " does not exist in namespace " + d.namespace
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unknown = t.text
		return t
	}
	d.take(ctx, state)
	if !d.cluster.Leads() {
		return trouble{}
	}
	troubles := []trouble{d.writeQueue(ctx, state), d.writeScale(ctx, state), d.writeMarks(ctx)}
	return slices.MaxFunc(troubles, func(a, b trouble) int { return cmp.Compare(a.level, b.level) })
}

// take gives up a scale that was to be written if it is out of date. The loop then decides anew from what there is.
func (d *driver) take(ctx context.Context, state *workloadState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unknown != "" || state.Spec.Replicas != d.state.Spec.Replicas || !d.cluster.Leads() {
		d.replicas, d.refused = state.Spec.Replicas, 0
	}
	d.state, d.unknown = state, ""
	scopes := map[scope]bool{{kind: pods, namespace: d.namespace, members: d.selector(state)}: true}
	if d.pool.InferencePool != "" {
		scopes[scope{kind: inferencePools, namespace: d.namespace, name: d.pool.InferencePool}] = true
	}
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.cluster.watchOnly(ctx, d.store, scopes)
}

func (d *driver) writeScale(ctx context.Context, state *workloadState) trouble {
	d.mu.Lock()
	have, replicas, trial := state.Spec.Replicas, d.replicas, false
	for _, i := range d.pending() {
		// Once this watch has seen a pod's cost, that of the ReplicaSet's controller very likely has too.
		if i.mark == remove {
			replicas = max(replicas, have)
		}
	}
	if replicas == have && d.refused > 0 {
		replicas, trial = d.refused, true
	}
	d.mu.Unlock()
	if replicas == have {
		return trouble{}
	}

	err := d.cluster.client.scale(ctx, d.workload, state, replicas, trial)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		if d.refused = 0; !trial {
			d.state.Spec.Replicas = replicas
		}
		return trouble{}
	} else if apierrors.IsConflict(err) { // mostly with a write to its status
		d.store.changed.raise()
		return trouble{}
	}
	t := d.diagnose("patch", "/scale", err)
	if d.replicas = have; t.level == outage {
		d.unknown = t.text
	} else if replicas > have {
		d.refused = replicas
	}
	return t
}

// pending forgets the intents that the watch shows or whose pods are gone, and returns the others.
func (d *driver) pending() map[*corev1.Pod]*intent {
	live, _, _ := d.watched()
	open, kept := map[*corev1.Pod]*intent{}, map[types.UID]*intent{}
	for _, pod := range live {
		if i := d.intents[pod.UID]; i != nil && (i.written.IsZero() || i.mark != markOf(pod)) {
			open[pod], kept[pod.UID] = i, i
		}
	}
	d.intents = kept
	return open
}

func (d *driver) writeMarks(ctx context.Context) (failure trouble) {
	d.mu.Lock()
	due := d.pending()
	d.mu.Unlock()
	maps.DeleteFunc(due, func(_ *corev1.Pod, i *intent) bool { return time.Since(i.written) < d.cluster.pace.lastRetry })
	written := 0
	for pod, i := range due {
		if written++; written > marksPerPass || failure.level == outage || !d.cluster.Leads() {
			break
		}
		if err := d.cluster.client.annotate(ctx, pod, i.mark.annotations(pod)); err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			i.written = time.Now() // no other goroutine looks at it
			d.store.changed.raise()
		} else {
			failure = diagnose("patch", "pods", d.namespace, err)
		}
	}
	return failure
}

// handBack lets requests back to the pods that still drain, since nothing will stop them now. Without the Lease it
// leaves them to the next leader.
func (d *driver) handBack(ctx context.Context) {
	d.mu.Lock()
	live, _, _ := d.watched()
	if d.state != nil {
		d.replicas = d.state.Spec.Replicas
	}
	counted := d.arrange(live).counted
	d.mu.Unlock()
	for _, g := range counted {
		for _, pod := range g.pods {
			if (g.mark != unmarked || markOf(pod) != unmarked) && d.cluster.Leads() {
				if err := d.cluster.client.annotate(ctx, pod, unmarked.annotations(pod)); err != nil && ctx.Err() == nil {
					d.cluster.health.log.Warn("a pod is left draining", "pod", pod.Name, "cause", err)
				}
			}
		}
	}
}
