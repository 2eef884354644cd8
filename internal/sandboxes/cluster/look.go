package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/headway-gateway/headway/internal/sandboxes"
)

// look draws its conclusions from the mirrors: which boxes have ended, and how the pools stand.
func (s *supply) look() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.boxes {
		if cause := b.loss(); cause != nil {
			b.end(cause)
		}
	}
	stocks := map[string]*sandboxes.Stock{}
	for _, p := range s.byTemplate {
		p.stock = sandboxes.Stock{RefillTime: p.stock.RefillTime, Problem: s.writeProblem}
		stocks[p.name] = &p.stock
		if o := s.pools.byName[p.name]; o.exists() && o.Status.ObservedGeneration == 0 && time.Since(o.Metadata.CreationTimestamp) > 10*time.Second {
			p.stock.Problem = "nothing has taken up the SandboxWarmPool " + p.name + "; agent-sandbox's controller must run, with --extensions"
		}
	}
	for _, o := range s.sandboxes.byName {
		owners, stock := o.Metadata.OwnerReferences, stocks[o.Spec.PodTemplate.Metadata.Labels[editionLabel]]
		switch {
		case stock == nil || !o.isLive() || len(owners) == 0 || owners[0].Kind != poolKind.name:
		case o.isReady():
			stock.Warm++
		default:
			stock.Starting++
			stock.Problem = cmp.Or(stock.Problem, s.delayOf(o))
		}
	}
	close(s.looked)
	s.looked = make(chan struct{})
	raise(s.unwritten)
}

// failureOf says why a Sandbox will not become ready.
func (s *supply) failureOf(sandbox object) error {
	if said := sandbox.condition("Ready").Message; strings.Contains(said, "exceeded quota") {
		return fmt.Errorf("%w: %s", sandboxes.ErrNoRoom, said)
	} else if strings.Contains(said, "is forbidden") || strings.Contains(said, "denied the request") {
		return errors.New(said)
	}
	return s.pods.byName[sandbox.Metadata.Name].failure()
}

// delayOf says what keeps a Sandbox from being ready, unless that is just the usual wait.
func (s *supply) delayOf(sandbox object) string {
	if err := s.failureOf(sandbox); err != nil {
		return err.Error()
	} else if scheduled := sandbox.condition("PodScheduled"); scheduled.Reason == "Unschedulable" {
		return "its pod has no node: " + scheduled.Message
	} else if time.Since(sandbox.Metadata.CreationTimestamp) > time.Minute {
		return fmt.Sprintf("the Sandbox %s is not ready: %s", sandbox.Metadata.Name, sandbox.condition("Ready").Message)
	}
	return ""
}

func (s *supply) noteRefill(edition string, took time.Duration) {
	for _, p := range s.byTemplate {
		if p.name == edition {
			p.stock.RefillTime = (3*cmp.Or(p.stock.RefillTime, took) + took) / 4
		}
	}
}
