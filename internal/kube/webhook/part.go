package webhook

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

// A key is one of optin's labels or annotations.
type key struct{ among, name string }

var (
	queueLabel      = key{"labels", optin.QueueLabel}
	kueueQueueLabel = key{"labels", optin.KueueQueueLabel}
	grant           = key{"annotations", optin.GrantAnnotation}
	waiting         = key{"annotations", optin.WaitingAnnotation}
)

// A term is what users may write in either spelling.
type term struct{ ours, kueues key }

var (
	queue = term{queueLabel, kueueQueueLabel}
	terms = slices.Concat([]term{queue}, termsAmong("labels", optin.Labels), termsAmong("annotations", optin.Annotations))
)

func termsAmong(among string, names []string) (all []term) {
	for _, name := range names {
		all = append(all, term{key{among, optin.Prefix + name}, key{among, optin.KueuePrefix + name}})
	}
	return all
}

// A part is an object, or a pod template in one. It stays plain JSON, so that fields unknown here are kept.
type part struct {
	object map[string]any
	path   []string
}

func (p part) within(path []string) part { return part{p.object, path} }

func (p part) at(path ...string) map[string]any {
	return mapAt(p.object, slices.Concat(p.path, path)...)
}

func (p part) get(k key) string {
	value, _ := p.at("metadata", k.among)[k.name].(string)
	return value
}

func (p part) has(k key) bool { return p.at("metadata", k.among)[k.name] != nil }

func (p part) read(t term) string { return cmp.Or(p.get(t.ours), p.get(t.kueues)) }

func (p part) set(k key, value string) { p.ensure("metadata", k.among)[k.name] = value }

func (p part) remove(k key) { delete(p.at("metadata", k.among), k.name) }

// ensure is at, which makes what is missing on the way.
func (p part) ensure(path ...string) map[string]any {
	fields := p.object
	for _, name := range slices.Concat(p.path, path) {
		if mapAt(fields, name) == nil {
			fields[name] = map[string]any{}
		}
		fields = mapAt(fields, name)
	}
	return fields
}

// isWritten reports whether a client wrote the key. What a webhook adds has no field manager.
func (p part) isWritten(k key) bool {
	path := []string{"fieldsV1"}
	for _, name := range slices.Concat(p.path, []string{"metadata", k.among, k.name}) {
		path = append(path, "f:"+name)
	}
	managers, _ := mapAt(p.object, "metadata")["managedFields"].([]any)
	return slices.ContainsFunc(managers, func(manager any) bool { return mapAt(manager, path...) != nil })
}

func (p part) meta() *metav1.ObjectMeta {
	texts := func(among string) map[string]string {
		all := map[string]string{}
		for name, value := range p.at("metadata", among) {
			all[name], _ = value.(string)
		}
		return all
	}
	return &metav1.ObjectMeta{Labels: texts("labels"), Annotations: texts("annotations")}
}

func (p part) hasTermsOf(other part) bool {
	return !slices.ContainsFunc(terms, func(t term) bool { return p.get(t.ours) != other.get(t.ours) || p.get(t.kueues) != other.get(t.kueues) })
}

func (p part) isControlledBy(kind string) bool {
	owners, _ := p.at("metadata")["ownerReferences"].([]any)
	return slices.ContainsFunc(owners, func(owner any) bool { return mapAt(owner)["controller"] == true && mapAt(owner)["kind"] == kind })
}

// mapAt returns nil unless there is a JSON object at that path.
func mapAt(value any, path ...string) map[string]any {
	fields, _ := value.(map[string]any)
	for _, name := range path {
		fields, _ = fields[name].(map[string]any)
	}
	return fields
}
