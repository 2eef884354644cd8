package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// An object has what the gateway reads of any of the kinds. The zero value stands for one that is not there.
type object struct {
	Metadata struct {
		Name                string
		UID                 types.UID
		Labels, Annotations map[string]string
		OwnerReferences     []struct{ Kind string }
		CreationTimestamp   time.Time
		DeletionTimestamp   string
	}
	Spec struct {
		Replicas      int
		OperatingMode string
		WarmPoolRef   struct{ Name string }
		PodTemplate   struct {
			Metadata struct{ Labels map[string]string }
		}
	}
	Status struct {
		Conditions                               []metav1.Condition
		ObservedGeneration                       int
		Sandbox                                  struct{ Name string }
		Phase, Reason, PodIP                     string
		InitContainerStatuses, ContainerStatuses []containerStatus
	}
	// starting is when it was first seen, if it has not been ready since.
	starting time.Time
}

type containerStatus struct {
	State struct {
		Waiting    struct{ Reason, Message string }
		Terminated struct {
			Reason   string
			ExitCode int
		}
	}
}

func (o object) exists() bool { return o.Metadata.UID != "" }

func (o object) isLive() bool { return o.exists() && o.Metadata.DeletionTimestamp == "" }

func (o object) isReady() bool { return meta.IsStatusConditionTrue(o.Status.Conditions, "Ready") }

func (o object) condition(name string) metav1.Condition {
	if c := meta.FindStatusCondition(o.Status.Conditions, name); c != nil {
		return *c
	}
	return metav1.Condition{}
}

// failure says why a pod has ended, or will not start.
func (o object) failure() error {
	for _, c := range slices.Concat(o.Status.InitContainerStatuses, o.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; strings.Contains(waiting.Reason, "Image") || strings.HasSuffix(waiting.Reason, "Error") {
			return fmt.Errorf("its pod cannot start: %s: %s", waiting.Reason, waiting.Message)
		} else if end := c.State.Terminated; end.ExitCode != 0 {
			return fmt.Errorf("its pod has ended with the status %d: %s", end.ExitCode, end.Reason)
		}
	}
	if o.Status.Phase == "Failed" || o.Status.Phase == "Succeeded" {
		return fmt.Errorf("its pod has ended: %s %s", o.Status.Phase, o.Status.Reason)
	}
	return nil
}

// A mirror follows the objects of one kind. The supply's lock guards it.
type mirror struct {
	supply *supply
	// byName is nil until the first listing.
	byName map[string]object
}

func (s *supply) follow(k kind, m *mirror) {
	m.supply = s
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		if k != sandboxKind { // the controller gives those none of our labels
			options.LabelSelector = ownerLabel + "=" + s.owner
		}
		options.TimeoutSeconds = new(int64(50)) // the client gives a call a minute
		return options
	}
	calls := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion = "" // an older state would pass for a loss
			return s.of(k).List(ctx, narrow(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return s.of(k).Watch(ctx, narrow(options))
		},
	}, m)
	reflector := cache.NewReflectorWithOptions(calls, nil, m, cache.ReflectorOptions{
		Name: k.name, Logger: &klog.Logger{}, Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 3 * time.Second},
	})
	s.running.Go(func() { reflector.RunWithContext(s.ctx) })
}

// IsWatchListSemanticsUnSupported makes the reflector list before it watches. Its other way sleeps through a cancellation.
func (m *mirror) IsWatchListSemanticsUnSupported() bool { return true }

func read(item any) (o object) {
	text, _ := json.Marshal(item)
	_ = json.Unmarshal(text, &o) // the API server has checked it
	return o
}

func (m *mirror) change(edit func()) error {
	m.supply.mu.Lock()
	defer m.supply.mu.Unlock()
	edit()
	raise(m.supply.stale)
	return nil
}

func (m *mirror) put(o, old object) {
	if o.starting = old.starting; o.Metadata.UID != old.Metadata.UID && !o.isReady() && o.Spec.OperatingMode == running {
		o.starting = time.Now()
	}
	if o.isReady() && !o.starting.IsZero() {
		m.supply.noteRefill(o.Spec.PodTemplate.Metadata.Labels[editionLabel], time.Since(o.starting))
		o.starting = time.Time{}
	}
	m.byName[o.Metadata.Name] = o
}

func (m *mirror) Add(item any) error { return m.Update(item) }

func (m *mirror) Update(item any) error {
	o := read(item)
	return m.change(func() { m.put(o, m.byName[o.Metadata.Name]) })
}

func (m *mirror) Delete(item any) error {
	o := read(item)
	return m.change(func() { delete(m.byName, o.Metadata.Name) })
}

func (m *mirror) Replace(items []any, _ string) error {
	all := make([]object, len(items))
	for i, item := range items {
		all[i] = read(item)
	}
	return m.change(func() {
		old := m.byName
		m.byName = map[string]object{}
		for _, o := range all {
			m.put(o, old[o.Metadata.Name])
		}
	})
}

func (m *mirror) Resync() error { return nil }
