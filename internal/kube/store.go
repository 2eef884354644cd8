package kube

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/headway-gateway/headway/internal/kube/plan"
)

// A signal wakes one goroutine, once however often it was raised.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A store holds what the watches have read, and tells when that matters.
type store struct {
	changed signal

	// mu is held while a plan is made, so each change is either in the latest plan or judged by it.
	mu      sync.Mutex
	shelves map[scope]*shelf
	latest  *plan.Plan
}

func newStore() *store {
	s := &store{changed: make(signal, 1), shelves: map[scope]*shelf{}}
	s.changed.raise()
	return s
}

// A shelf is one watch's part of the store. It is a sink.
type shelf struct {
	scope
	store *store
	stop  context.CancelFunc
	// objects is nil until they have been listed, or are known not to be had.
	objects map[plan.Name]plan.Object
	// refusal is why a Secret cannot be read.
	refusal string
	// behind is why the objects may be out of date, or nil.
	behind atomic.Pointer[string]
}

func (s *shelf) Add(object any) error { return s.Update(object) }

func (s *shelf) Update(object any) error {
	trimmed := s.trim(object.(plan.Object))
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.set(plan.NameOf(trimmed), trimmed)
	return nil
}

func (s *shelf) Delete(object any) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.set(plan.NameOf(object.(plan.Object)), nil)
	return nil
}

// Replace takes a listing, which is trimmed already.
func (s *shelf) Replace(list []any, _ string) error {
	s.replace(list, "")
	return nil
}

func (s *shelf) Resync() error { return nil }

func (s *shelf) lag(why *string) { s.behind.Store(why) }

func (s *shelf) replace(list []any, refusal string) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.objects == nil || s.refusal != refusal {
		s.store.changed.raise()
	}
	if s.refusal = refusal; s.objects == nil {
		s.objects = map[plan.Name]plan.Object{}
	}
	listed := make(map[plan.Name]bool, len(list))
	for _, item := range list {
		object := item.(plan.Object)
		listed[plan.NameOf(object)] = true
		s.set(plan.NameOf(object), object)
	}
	for name := range s.objects {
		if !listed[name] {
			s.set(name, nil)
		}
	}
}

// set stores an object, or removes it if it is nil.
func (s *shelf) set(name plan.Name, object plan.Object) {
	before, latest := s.objects[name], s.store.latest
	if reflect.DeepEqual(before, object) {
		return
	}
	if object == nil {
		delete(s.objects, name)
	} else {
		s.objects[name] = object
	}
	if latest == nil || before != nil && latest.Concerns(before) || object != nil && latest.Concerns(object) {
		s.store.changed.raise()
	}
}

// gather returns all objects, and whether every watch but those of Secrets has listed its own. The lock must be held.
func (s *store) gather() (objects *plan.Objects, complete bool) {
	objects, complete = &plan.Objects{}, true
	for _, shelf := range s.shelves {
		for _, object := range shelf.objects {
			objects.Add(object)
		}
		switch unread := shelf.objects == nil; {
		case shelf.kind != secrets:
			complete = complete && !unread
			objects.PoolsUnread = objects.PoolsUnread || unread && shelf.kind == inferencePools
		case !unread && len(shelf.objects) == 0:
			reason := "does not exist"
			if shelf.refusal != "" {
				reason = "cannot be read: " + shelf.refusal
			}
			objects.Add(plan.NoSecret(plan.Name{Namespace: shelf.namespace, Name: shelf.name}, reason))
		}
	}
	return objects, complete
}
