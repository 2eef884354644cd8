package kube

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A trouble is how a caller's last call fared.
type trouble struct {
	level level
	text  string
}

type level int

const (
	fine level = iota
	// A remark holds nothing up.
	remark
	refusal
	outage
)

func diagnose(verb, what, namespace string, err error) trouble {
	if namespace != "" {
		what += " in namespace " + namespace
	}
	var reply apierrors.APIStatus
	if !errors.As(err, &reply) {
		if call, ok := errors.AsType[*url.Error](err); ok {
			err = call.Err
		}
		return trouble{outage, fmt.Sprintf("the API server is away: %v", err)}
	}
	switch code := reply.Status().Code; {
	case code == http.StatusForbidden:
		return trouble{refusal, fmt.Sprintf("it is forbidden to %s %s", verb, what)}
	case code == http.StatusUnauthorized:
		return trouble{outage, "the API server does not accept the credentials"}
	case code == http.StatusTooManyRequests || code > http.StatusInternalServerError:
		return trouble{outage, fmt.Sprintf("the API server is away: %v", err)}
	}
	return trouble{refusal, fmt.Sprintf("cannot %s %s: %v", verb, what, err)}
}

// health joins the troubles of all callers, and logs only when those of a level begin or end.
type health struct {
	log *slog.Logger

	mu       sync.Mutex
	troubles map[any]trouble
	counts   [outage + 1]int
}

func (h *health) report(caller any, t trouble) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.troubles == nil {
		h.troubles = map[any]trouble{}
	}
	before := h.troubles[caller]
	if h.troubles[caller] = t; t.level == fine {
		delete(h.troubles, caller)
	}
	if before.level == t.level {
		return
	}
	h.counts[before.level]--
	h.counts[t.level]++
	switch ended := h.counts[before.level] == 0; {
	case ended && before.level == outage:
		h.log.Info("the Kubernetes API server answers again")
	case ended && before.level == refusal && t.level != outage:
		h.log.Info("Kubernetes refuses nothing any more")
	}
	switch began := h.counts[t.level] == 1; {
	case began && t.level == outage:
		h.log.Warn("cannot reach Kubernetes; keeping what was last read", "problem", t.text)
	case began && t.level == refusal:
		h.log.Warn("Kubernetes refuses a call; keeping what was last read", "problem", t.text)
	}
}

// leave forgets a caller that has stopped, which is no sign that its trouble has ended.
func (h *health) leave(caller any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts[h.troubles[caller].level]--
	delete(h.troubles, caller)
}

func (h *health) summary() (problem string, remarks []string) {
	const mostRefusals = 5
	h.mu.Lock()
	defer h.mu.Unlock()
	var texts [outage + 1][]string
	for _, t := range h.troubles {
		texts[t.level] = append(texts[t.level], t.text)
	}
	for level := range texts {
		slices.Sort(texts[level])
		texts[level] = slices.Compact(texts[level])
	}
	if len(texts[outage]) > 0 {
		return texts[outage][0], texts[remark]
	}
	return strings.Join(texts[refusal][:min(len(texts[refusal]), mostRefusals)], "; "), texts[remark]
}
