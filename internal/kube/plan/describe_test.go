package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	inference "sigs.k8s.io/gateway-api-inference-extension/api/v1"
	gw "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/headway-gateway/headway/internal/routes"
)

// describe gives the table, the statuses and the notes as lines that each stand alone.
func (w *world) describe(t *testing.T) []string {
	lines := describeTable(w.plan.Table)
	for _, object := range w.list() {
		for _, line := range describeStatus(t, object) {
			lines = append(lines, label(object)+line)
		}
	}
	for _, note := range w.plan.Notes {
		lines = append(lines, "note: "+note)
	}
	if w.plan.Waiting {
		lines = append(lines, "waiting for a Secret")
	}
	return lines
}

func when(fact bool, text string) string { return strings.Repeat(text, count(fact)) }

func describeTable(table *routes.Table) (lines []string) {
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for _, pool := range table.Pools {
		say("pool %s%s", pool.Name, when(len(pool.Objectives) > 0, fmt.Sprint(" with objectives ", pool.Objectives)))
		for _, m := range pool.Members {
			say("pool %s has %s of %s%s%s%s", pool.Name, m.Address, m.Pod,
				when(!m.Ready, ", unready"), when(m.Terminating, ", terminating"), when(m.Role != "", ", to "+m.Role))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(table.Services)) {
		s := table.Services[name]
		say("%s has %v%s%s", name, s.Endpoints, when(s.HTTP2, " HTTP/2"), when(s.TLS, " TLS"))
	}
	for _, port := range table.Ports {
		for _, l := range port.Listeners {
			var names []string
			for _, certificate := range l.Certificates {
				names = append(names, certificate.Name)
			}
			say(":%d listens for %s%s", port.Number, cmp.Or(l.Hostname, "*"), when(port.Secure, fmt.Sprint(" with TLS ", names)))
		}
		for _, host := range port.Hosts {
			name := cmp.Or(host.Name, "*") + when(host.Name != host.Listener, " in "+cmp.Or(host.Listener, "*"))
			for i, rule := range host.Rules {
				say(":%d %s #%d %s", port.Number, name, i+1, describeRule(rule))
			}
		}
	}
	return lines
}

func describeRule(r routes.Rule) string {
	text := r.Route + " " + when(r.Method != "", r.Method+" ") + when(r.Exact, "exactly ") + r.Path + when(r.Timeout > 0, " within "+r.Timeout.String())
	for _, header := range r.Headers {
		text += " " + header.Name + "=" + header.Value
	}
	var backends []string
	for _, b := range r.Backends {
		backends = append(backends, when(b.Weight != 1, fmt.Sprint(b.Weight, "x "))+cmp.Or(when(b.Pool != "", "pool "+b.Pool), b.Service, "500")+
			when(b.Picker != "", " by "+b.Picker)+when(b.FailOpen, " (fails open)"))
	}
	return text + " -> " + strings.Join(backends, ", ")
}

func describeStatus(t *testing.T, object Object) (lines []string) {
	say := func(of string, list conditions) {
		if len(list) > 0 {
			lines = append(lines, of+": "+describeConditions(t, list, object.GetGeneration()))
		}
	}
	parent := func(name, controller string) string {
		return " on " + name + when(controller != "example.com/headway", fmt.Sprintf(" by %q", controller))
	}
	switch o := object.(type) {
	case *gw.GatewayClass:
		say("", o.Status.Conditions)
	case *gw.Gateway:
		at := ""
		for _, address := range o.Status.Addresses {
			at += fmt.Sprintf(" at %s %s", *address.Type, address.Value)
		}
		say(at, o.Status.Conditions)
		for _, l := range o.Status.Listeners {
			say(fmt.Sprintf(" listener %s, %d attached%s", l.Name, l.AttachedRoutes, when(len(l.SupportedKinds) == 0, ", no kinds")), l.Conditions)
		}
	case *gw.HTTPRoute:
		for _, p := range o.Status.Parents {
			ref := p.ParentRef
			say(parent(string(ref.Name)+when(ref.SectionName != nil, "."+string(or(ref.SectionName, "")))+when(ref.Port != nil, fmt.Sprint(":", or(ref.Port, 0))), string(p.ControllerName)), p.Conditions)
		}
	case *inference.InferencePool:
		for _, p := range o.Status.Parents {
			say(parent(string(p.ParentRef.Namespace)+"/"+string(p.ParentRef.Name), string(p.ControllerName)), p.Conditions)
		}
	}
	return lines
}

// describeConditions gives only the type of one that is true for the usual reason, and nothing for NoConflicts.
func describeConditions(t *testing.T, list conditions, generation int64) string {
	var texts []string
	for _, c := range list {
		if problems := validation.ValidateCondition(c, nil); c.ObservedGeneration > 0 && len(problems) > 0 {
			t.Errorf("an API server would refuse %+v: %v", c, problems)
		}
		text := c.Type
		if c.Status != metav1.ConditionTrue || c.Reason != c.Type {
			text += fmt.Sprintf("=%s %s%s", c.Status, c.Reason, when(c.Message != "", " ("+c.Message+")"))
		}
		if text += when(c.ObservedGeneration != generation, " [stale]"); text != "Conflicted=False NoConflicts" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, ", ")
}
