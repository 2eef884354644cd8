package fleet

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/engine"
	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/internal/tenant"
	"github.com/headway-gateway/headway/router"
)

// A Table is everything that a request needs to know of the settings and the fleet. It never changes; a new one replaces it.
type Table struct {
	Config  *config.Config
	Tenants *tenant.Directory

	endpoints map[*router.Replica]Endpoint
	named     map[string]*router.Replica
	fallbacks map[router.Target]router.Target
	known     map[string]bool
	listed    []Model
	onlyModel string
	// anyModel is set if some replica takes models that none lists, and unseen if one has never answered.
	anyModel, unseen bool
}

// An Endpoint is where a lease's request goes.
type Endpoint struct {
	*Link
	Engine engine.Kind
}

// A Model is an entry of the merged /v1/models.
type Model struct {
	ID            string `json:"id"`
	Object        string `json:"object"`
	Created       int64  `json:"created"`
	OwnedBy       string `json:"owned_by"`
	Parent        string `json:"parent,omitempty"`
	ContextTokens int    `json:"max_model_len,omitempty"`
}

// Endpoint returns how to reach a leased replica.
func (t *Table) Endpoint(replica *router.Replica) Endpoint { return t.endpoints[replica] }

// Owner returns the replica of that name, or nil. Given no name it returns the fleet's only one, if it
// has only one, since that must hold whatever is stored.
func (t *Table) Owner(name string) *router.Replica {
	if name == "" && len(t.named) == 1 {
		for _, replica := range t.named {
			return replica
		}
	}
	return t.named[name]
}

// Models returns the models, adapters, splits and aliases that the caller may use, sorted.
// The caller is nil if there are no tenants.
func (t *Table) Models(caller *tenant.Tenant) []Model {
	return slices.DeleteFunc(append([]Model{}, t.listed...), func(m Model) bool { return !t.allows(caller, m.ID) })
}

// Knows reports whether a replica or the configuration names the model.
func (t *Table) Knows(model string) bool { return t.known[model] }

// Unalias returns the model or the split that a client means by the name, which may be empty.
func (t *Table) Unalias(name string) string { return cmp.Or(t.Config.Aliases[name], name, t.onlyModel) }

// Resolve turns the name that a client sent into one that replicas know.
func (t *Table) Resolve(name string, caller *tenant.Tenant) (string, *openai.Error) {
	model := t.Unalias(name)
	switch {
	case model != "" && !t.allows(caller, name):
		return "", openai.Errorf(http.StatusForbidden, "model_not_allowed", "This key may not use the model %q. %s", cmp.Or(name, model), t.choices(caller))
	case !t.allows(caller, name): // or a backend that takes any model would choose
		return "", t.errNoModel(caller)
	case t.Config.Splits[model] != nil:
		return draw(t.Config.Splits[model]), nil
	case t.known[model] || t.anyModel:
		return model, nil
	case len(t.known) == 0 && !t.unseen:
		return "", openai.Errorf(http.StatusServiceUnavailable, "no_replica", "No backend lists any model.")
	case len(t.known) == 0 || t.unseen && t.Config.Aliases[name] != "":
		return "", openai.Errorf(http.StatusServiceUnavailable, "no_replica", "No backend that serves %q has answered yet.", name)
	case model == "":
		return "", t.errNoModel(caller)
	}
	return "", openai.Errorf(http.StatusNotFound, "model_not_found", "The model %q does not exist. %s", model, t.choices(caller))
}

func (t *Table) errNoModel(caller *tenant.Tenant) *openai.Error {
	return openai.Errorf(http.StatusBadRequest, "model_required", "The request names no model. %s", t.choices(caller))
}

func (t *Table) allows(caller *tenant.Tenant, name string) bool {
	return caller == nil || caller.Allows(name) || caller.Allows(t.Unalias(name))
}

func (t *Table) choices(caller *tenant.Tenant) string {
	const most = 10
	var names []string
	listed := t.Models(caller)
	for _, model := range listed[:min(len(listed), most)] {
		names = append(names, model.ID)
	}
	if len(listed) > most {
		names = append(names, "and more at /v1/models")
	}
	text := "Available: " + cmp.Or(strings.Join(names, ", "), "none") + "."
	if t.unseen {
		text += " A backend has not answered yet, and may serve others."
	}
	return text
}

// publish builds a new table if anything has changed. Changes that come together share one build.
func (f *Fleet) publish() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stale {
		f.forgetSince(f.table.Swap(f.newTable()))
	}
}

func (f *Fleet) forgetSince(old *Table) {
	if old == nil {
		return
	}
	t := f.Table()
	for model := range old.known {
		if !t.known[model] {
			f.Records.ForgetModel(model)
		}
	}
	for _, gone := range old.Tenants.All {
		if t.Tenants.Named(gone.Name) == nil {
			f.Records.ForgetTenant(gone.Name)
		}
	}
}

func (f *Fleet) newTable() *Table {
	f.stale = false
	t := &Table{
		Config: f.config, Tenants: f.tenants, fallbacks: f.fallbacks(),
		endpoints: map[*router.Replica]Endpoint{}, named: map[string]*router.Replica{}, known: map[string]bool{},
	}
	models := map[string]Model{}
	add := func(model engine.Model) {
		models[model.ID] = Model{
			ID: model.ID, Object: "model", Created: time.Now().Unix(), OwnedBy: "headway", Parent: model.Parent,
			ContextTokens: max(model.ContextTokens, models[model.ID].ContextTokens),
		}
		for _, name := range append([]string{model.ID}, model.Aliases...) {
			t.known[name] = true
		}
	}
	for _, pool := range f.config.Pools {
		for _, id := range pool.Models {
			add(engine.Model{ID: id})
		}
	}
	for _, b := range f.backends {
		t.endpoints[b.replica] = Endpoint{b.link, b.info.Kind}
		if b.removed {
			continue
		}
		t.named[b.name] = b.replica
		t.unseen = t.unseen || b.info.Kind == ""
		t.anyModel = t.anyModel || b.info.Unlisted && b.offer(f.config).AnyModel
		for _, model := range b.info.Models {
			model.ContextTokens = max(model.ContextTokens, b.info.SlotTokens)
			add(model)
		}
	}

	bases := slices.DeleteFunc(slices.Collect(maps.Keys(models)), func(id string) bool { return models[id].Parent != "" })
	if len(bases) == 1 {
		t.onlyModel = bases[0]
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(f.config.Splits)), slices.Collect(maps.Keys(f.config.Aliases))) {
		for _, id := range modelsFor(f.config, name) {
			if t.known[id] || t.anyModel {
				models[name] = Model{ID: name, Object: "model", Created: time.Now().Unix(), OwnedBy: "headway", ContextTokens: models[id].ContextTokens}
			}
		}
	}
	t.listed = slices.SortedFunc(maps.Values(models), func(a, b Model) int { return strings.Compare(a.ID, b.ID) })
	return t
}
