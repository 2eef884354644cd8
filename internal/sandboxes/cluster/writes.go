package cluster

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// anchorLife is how long a gateway's objects outlast it.
	anchorLife, renewEvery = 15 * time.Minute, time.Minute
	writeEvery             = 200 * time.Millisecond
	running, suspended     = "Running", "Suspended"
)

func (s *supply) anchorName() string { return "headway-" + s.owner }

// renewAnchor writes the owner of all the gateway's objects: a Sandbox that never runs. The controller deletes it once it has
// expired, and the garbage collector all the rest. Unlike a claim's own expiry, that is one write, and covers the pools too.
func (s *supply) renewAnchor(ctx context.Context) error {
	pod := fields{"runtimeClassName": s.runtimeClass(), "containers": []fields{{"name": "unused", "image": s.AgentImage}}}
	uid, err := s.apply(ctx, sandboxKind, metav1.ObjectMeta{Name: s.anchorName(), Labels: map[string]string{ownerLabel: s.owner}}, fields{
		"operatingMode": suspended, "podTemplate": fields{"spec": pod}, "shutdownPolicy": "Delete", "shutdownTime": metav1.NewTime(time.Now().Add(anchorLife)),
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.anchor = cmp.Or(uid, s.anchor)
	return err
}

// metadata needs the lock.
func (s *supply) metadata(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name, Labels: map[string]string{ownerLabel: s.owner},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: sandboxKind.apiVersion(), Kind: sandboxKind.name, Name: s.anchorName(), UID: s.anchor}},
	}
}

// A write deletes the object if it has no spec.
type write struct {
	kind     kind
	metadata metav1.ObjectMeta
	spec     fields
}

func (s *supply) keepWriting() {
	renewed := time.Now()
	s.repeat(s.unwritten, writeEvery, func() {
		s.mu.Lock()
		writes, hasAnchor := s.plan(), s.sandboxes.byName[s.anchorName()].isLive()
		s.mu.Unlock()
		ctx, cancel := context.WithTimeout(s.ctx, 2*callLimit) // so that many slow writes cannot hold up a renewal
		defer cancel()
		var err error
		if !hasAnchor || time.Since(renewed) > renewEvery {
			if writes, err = nil, s.renewAnchor(ctx); err == nil { // the writes may name an anchor that has gone
				renewed = time.Now()
			}
		}
		for _, w := range writes {
			err = cmp.Or(err, s.carryOut(ctx, w))
		}
		if s.ctx.Err() == nil {
			s.report(err)
		}
	})
}

func (s *supply) carryOut(ctx context.Context, w write) error {
	if w.spec == nil {
		return s.delete(ctx, w.kind, w.metadata.Name)
	}
	_, err := s.apply(ctx, w.kind, w.metadata, w.spec)
	return err
}

func (s *supply) report(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.writeProblem = ""
		return
	} else if s.writeProblem == "" {
		s.log.Warn("cannot keep the warm pools", "cause", err)
	}
	s.writeProblem = err.Error()
}

// plan returns what would make the cluster as it should be. It needs the lock.
func (s *supply) plan() (writes []write) {
	if s.byTemplate == nil {
		return nil
	}
	add := func(k kind, name string, spec fields) { writes = append(writes, write{k, s.metadata(name), spec}) }
	// A pool that shrinks may delete the very Sandbox that a claim is being given, and one that has gone serves no claim.
	isServing, isNeeded := map[string]bool{}, map[string]bool{}
	for _, b := range s.boxes {
		isServing[b.edition] = isServing[b.edition] || s.claims.byName[b.name].Status.Sandbox.Name == ""
		isNeeded[b.edition] = true
	}
	for _, pod := range s.pods.byName {
		isNeeded[pod.Metadata.Labels[editionLabel]] = true
	}
	isCurrent := map[string]bool{}
	for _, p := range s.byTemplate {
		isCurrent[p.name], isNeeded[p.name] = true, true
		if !s.templates.byName[p.name].exists() {
			add(templateKind, p.name, p.spec)
		}
		if o := s.pools.byName[p.name]; !o.exists() || o.Spec.Replicas < p.wanted || o.Spec.Replicas > p.wanted && !isServing[p.name] {
			add(poolKind, p.name, fields{"replicas": p.wanted, "sandboxTemplateRef": fields{"name": p.name}})
		}
	}
	prune := func(k kind, m *mirror, keep func(name string) bool) {
		for name, o := range m.byName {
			if o.isLive() && !keep(name) {
				add(k, name, nil)
			}
		}
	}
	prune(claimKind, &s.claims, func(name string) bool { return s.boxes[name] != nil })
	prune(poolKind, &s.pools, func(name string) bool { return isCurrent[name] || isServing[name] })
	prune(templateKind, &s.templates, func(name string) bool { return isNeeded[name] || s.pools.byName[name].exists() })
	return writes
}
