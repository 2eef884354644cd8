package admit

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"net/http"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/headway-gateway/headway/internal/kube/plan"
)

// A Verb is a kind of call.
type Verb string

// Patch is a JSON merge patch, and Evict goes through the Eviction API. Evict and Delete hold only for the object's UID, if it has one.
const (
	Create Verb = "create"
	Patch  Verb = "patch"
	Evict  Verb = "evict"
	Delete Verb = "delete"
)

// A Write is one call to the API server.
type Write struct {
	Verb   Verb
	Object plan.Object
	Patch  map[string]any
	// Remark is set if it only tells people something.
	Remark bool

	// gang, if set, has no other writes made until this one is done. It is dropped if the gang's epoch has ended.
	gang  *gang
	epoch int
	// then follows, unless it fails.
	then *Write
}

// A post is how a gang's writes stand.
type post struct {
	// epoch changes with the phase. inFlight also counts writes that have yet to be handed out.
	epoch, inFlight int
	// urgency is its place in the outbox, or zero.
	urgency urgency
	// failures count the calls that have failed in a row, and refusals those of them that were refused.
	failures, refusals int
	refusal            string
	retryAt            time.Time
}

// An outbox holds gangs and not writes, so that what is written under a rate limit is what is wanted by then.
type outbox struct {
	line line
	// ready are handed out first.
	ready []*Write
	remarks
	refusal string
}

type urgency int

const (
	starting urgency = iota + 1
	finishing
	freeing
)

func newOutbox() outbox { return outbox{remarks: newRemarks()} }

// expect queues a gang that may have something to write.
func (o *outbox) expect(now time.Time, g *gang) {
	u := starting
	switch {
	case g.phase == stopping || g.phase == waiting && g.stored.State == isGranted:
		u = freeing
	case g.phase == waiting:
		u = 0
	case g.begun || g.isRecorded():
		u = finishing
	}
	if o.follow(now, g); u > g.post.urgency {
		g.post.urgency = u
		heap.Push(&o.line, place{g, u, g.entry.spec.Priority})
	}
}

// add queues a write that is no gang's own.
func (o *outbox) add(w *Write) {
	const most = 4096 // whoever adds them asks again
	if len(o.ready) < most {
		o.ready = append(o.ready, w)
	}
}

func (o *outbox) issue(g *gang, writes []*Write) {
	for _, w := range writes {
		w.gang, w.epoch = g, g.post.epoch
	}
	g.post.inFlight += len(writes)
	o.ready = append(o.ready, writes...)
}

// Next returns the most pressing write, or nil. Each must be followed by Done, and many may be under way at once.
func (c *Controller) Next(now time.Time, mayRemark bool) *Write {
	for o := &c.outbox; c.set != nil && c.ledger != nil; {
		switch {
		case len(o.ready) > 0:
			w := o.ready[0]
			if o.ready[0], o.ready = nil, o.ready[1:]; w.gang == nil || w.epoch == w.gang.post.epoch {
				return w
			}
			w.gang.post.inFlight--
			c.touch(w.gang)
		case len(o.line) > 0:
			g := heap.Pop(&o.line).(place).gang
			if g.post.urgency = 0; c.isSettled(g) && !now.Before(g.post.retryAt) {
				o.issue(g, c.writesFor(g))
			}
		case !mayRemark || !c.remark(now):
			return nil
		}
	}
	return nil
}

// isSettled reports whether the gang's census can be acted on. If not, it will be looked at again.
func (c *Controller) isSettled(g *gang) bool {
	return c.gangs[g.id] == g && !c.dirty[g] && g.post.inFlight == 0
}

// Done takes the outcome of a write. For a Patch, the reply is the object as Trim returns it.
func (c *Controller) Done(now time.Time, w *Write, reply plan.Object, err error) {
	if w.Verb == Create && apierrors.IsAlreadyExists(err) || (w.Verb == Delete || w.Verb == Evict) && apierrors.IsNotFound(err) {
		err = nil
	}
	if err == nil {
		c.succeeded(now, w, reply)
	}
	var status apierrors.APIStatus
	isRefusal := errors.As(err, &status) && (status.Status().Code == http.StatusForbidden || status.Status().Code == http.StatusUnprocessableEntity || status.Status().Code == http.StatusBadRequest)
	if isRefusal {
		c.outbox.refusal = fmt.Sprintf("the API server refuses to %s %s: %.300s", w.Verb, plan.NameOf(w.Object), err)
	} else if err == nil && !w.Remark {
		c.outbox.refusal = ""
	}
	g := w.gang
	if g == nil {
		return
	}
	g.post.inFlight--
	switch c.touch(g); {
	case w.Remark:
	case err == nil:
		g.post.failures, g.post.refusals = 0, 0
	case !now.Before(g.post.retryAt): // the writes of one batch fail as one
		const first, longest = 50 * time.Millisecond, 10 * time.Second
		g.post.retryAt, g.post.failures = now.Add(min(first<<min(g.post.failures, 10), longest)), g.post.failures+1
		if isRefusal {
			g.post.refusals, g.post.refusal = g.post.refusals+1, c.outbox.refusal
		}
	}
	if w.Verb == Evict && (isRefusal || apierrors.IsTooManyRequests(err) || apierrors.IsInternalError(err)) {
		c.spare(now, g)
	}
}

// succeeded takes in the reply without waiting for the watch, unless the object has been deleted meanwhile.
func (c *Controller) succeeded(now time.Time, w *Write, reply plan.Object) {
	if w.then != nil {
		c.outbox.add(w.then)
	}
	if p := c.pods[w.Object.GetUID()]; p != nil && w.Verb == Evict {
		p.evicted = true
	}
	switch o := reply.(type) {
	case *corev1.Pod:
		if c.pods[o.UID] != nil {
			c.observePod(now, o)
		}
	case *batchv1.Job:
		if c.jobs[jobID(o.Namespace, o.Name, o.UID)] != nil {
			c.observeJob(o)
		}
	}
	if g := w.gang; g != nil && g.phase == granted && w.epoch == g.post.epoch && !w.Remark {
		if g.progressed = now; w.Patch["spec"] != nil && !g.counted {
			g.counted = true
			c.stats.Admissions++
		}
		// The pod may be gone again before the gang is next looked at.
		if pod, isPod := reply.(*corev1.Pod); isPod && len(pod.Spec.SchedulingGates) == 0 {
			g.begun = true
		}
	}
}

// A line is a heap.
type line []place

type place struct {
	gang     *gang
	urgency  urgency
	priority int
}

func (l line) Len() int      { return len(l) }
func (l line) Swap(i, j int) { l[i], l[j] = l[j], l[i] }
func (l line) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(l[j].urgency, l[i].urgency), cmp.Compare(l[j].priority, l[i].priority), cmp.Compare(l[i].gang.arrival, l[j].gang.arrival)) < 0
}
func (l *line) Push(p any) { *l = append(*l, p.(place)) }
func (l *line) Pop() any {
	last := (*l)[len(*l)-1]
	(*l)[len(*l)-1], *l = place{}, (*l)[:len(*l)-1]
	return last
}
