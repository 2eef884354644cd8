package fleet

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/headway-gateway/headway/internal/engine"
	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/router"
)

// A Table is everything that a request needs to know of the fleet. It never changes; a new one replaces it.
type Table struct {
	endpoints map[*router.Replica]Endpoint
	named     map[string]*router.Replica
	aliases   map[string]string
	known     map[string]bool
	listed    []Model
	onlyModel string
	// anyModel is set if some replica takes models that none lists, and unseen if one has never answered.
	anyModel, unseen bool
}

// An Endpoint is where a lease's request goes.
type Endpoint struct {
	*Backend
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

// Models returns the models, adapters and aliases, sorted.
func (t *Table) Models() []Model { return t.listed }

// Knows reports whether a replica or the configuration names the model.
func (t *Table) Knows(model string) bool { return t.known[model] }

// Resolve turns the name that a client sent into the one that replicas know.
func (t *Table) Resolve(name string) (string, *openai.Error) {
	model := cmp.Or(t.aliases[name], name, t.onlyModel)
	switch {
	case t.known[model] || t.anyModel:
		return model, nil
	case len(t.known) == 0 && !t.unseen:
		return "", openai.Errorf(http.StatusServiceUnavailable, "no_replica", "No backend lists any model.")
	case len(t.known) == 0 || t.unseen && t.aliases[name] != "":
		return "", openai.Errorf(http.StatusServiceUnavailable, "no_replica", "No backend that serves %q has answered yet.", name)
	case model == "":
		return "", openai.Errorf(http.StatusBadRequest, "model_required", "The request names no model. %s", t.choices())
	}
	return "", openai.Errorf(http.StatusNotFound, "model_not_found", "The model %q does not exist. %s", model, t.choices())
}

func (t *Table) choices() string {
	const most = 10
	var names []string
	for _, model := range t.listed[:min(len(t.listed), most)] {
		names = append(names, model.ID)
	}
	if len(t.listed) > most {
		names = append(names, "and more at /v1/models")
	}
	text := "Available: " + strings.Join(names, ", ") + "."
	if t.unseen {
		text += " A backend has not answered yet, and may serve others."
	}
	return text
}

// publish builds a new table if anything has changed. Changes that come together share one build.
func (f *Fleet) publish() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.stale {
		return
	}
	f.stale = false

	t := &Table{endpoints: map[*router.Replica]Endpoint{}, named: map[string]*router.Replica{}, aliases: f.config.Aliases, known: map[string]bool{}}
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
		t.endpoints[b.replica] = Endpoint{b, b.info.Kind}
		if b.draining {
			continue
		}
		t.named[b.Target.Name()] = b.replica
		t.unseen = t.unseen || b.info.Kind == ""
		t.anyModel = t.anyModel || b.info.Unlisted && f.offerOf(b).AnyModel
		for _, model := range b.info.Models {
			model.ContextTokens = max(model.ContextTokens, b.info.SlotTokens)
			add(model)
		}
	}

	bases := slices.DeleteFunc(slices.Collect(maps.Keys(models)), func(id string) bool { return models[id].Parent != "" })
	if len(bases) == 1 {
		t.onlyModel = bases[0]
	}
	for alias, id := range t.aliases {
		if t.known[id] || t.anyModel {
			models[alias] = Model{ID: alias, Object: "model", Created: time.Now().Unix(), OwnedBy: "headway", ContextTokens: models[id].ContextTokens}
		}
	}
	t.listed = slices.SortedFunc(maps.Values(models), func(a, b Model) int { return strings.Compare(a.ID, b.ID) })
	if old := f.table.Swap(t); old != nil {
		for model := range old.known {
			if !t.known[model] {
				f.records.ForgetModel(model)
			}
		}
	}
}
