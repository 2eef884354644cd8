package kube

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headway-gateway/headway/internal/kube/admit"
	"github.com/headway-gateway/headway/internal/kube/plan"
)

// A change is made on the controller's own goroutine.
type change func(now time.Time, c *admit.Controller)

// A feed passes one watch's events on to admission. It is a sink.
type feed struct {
	watcher *watcher
	term    context.Context
	changes chan<- change
	// known are what it has passed on, so that a new listing can tell what has gone.
	known map[types.UID]plan.Object
	// listed is only for the controller's goroutine.
	listed bool
	behind atomic.Bool
}

func (f *feed) send(c change) {
	select {
	case f.changes <- c:
	case <-f.term.Done():
	}
}

// prepare gives a manifest back the kind that decoding takes from it.
func (f *feed) prepare(item any) plan.Object {
	if manifest, is := item.(*unstructured.Unstructured); is {
		k := f.watcher.kind
		manifest.SetGroupVersionKind(schema.GroupVersionKind{Group: k.group, Version: f.watcher.version, Kind: k.name})
	}
	return item.(plan.Object)
}

func (f *feed) Add(item any) error { return f.Update(item) }

func (f *feed) Update(item any) error {
	object := admit.Trim(f.prepare(item))
	f.known[object.GetUID()] = object
	f.send(func(now time.Time, c *admit.Controller) { c.Observe(now, object) })
	return nil
}

func (f *feed) Delete(item any) error {
	object := admit.Trim(f.prepare(item))
	delete(f.known, object.GetUID())
	f.send(func(now time.Time, c *admit.Controller) {
		c.Observe(now, object) // how it ended
		c.Forget(object)
	})
	return nil
}

func (f *feed) Replace(list []any, _ string) error {
	f.replace(list, "")
	return nil
}

func (f *feed) Resync() error { return nil }

// replace is one change, so that nothing is decided on half of a listing.
func (f *feed) replace(list []any, refusal string) {
	gone, objects := f.known, make([]plan.Object, len(list))
	f.known = make(map[types.UID]plan.Object, len(list))
	for i, item := range list {
		objects[i] = f.prepare(item)
		f.known[objects[i].GetUID()] = objects[i]
		delete(gone, objects[i].GetUID())
	}
	f.send(func(now time.Time, c *admit.Controller) {
		for _, object := range gone {
			c.Forget(object)
		}
		for _, object := range objects {
			c.Observe(now, object)
		}
		if f.listed = true; f.watcher.kind == nodeRequests {
			c.SetCanOrder(refusal == "")
		}
	})
}

func (f *feed) lag(why *string) { f.behind.Store(why != nil && !f.watcher.kind.optional()) }
