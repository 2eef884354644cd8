package plan

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"
)

// eachWorld visits the cluster after every step of every scenario, and then seeded mixtures of them all.
func eachWorld(t *testing.T, visit func(name string, w *world, random *rand.Rand)) {
	random, scenarios := rand.New(rand.NewPCG(1, 2)), readScenarios(t)
	var all []Object
	for _, file := range slices.Sorted(maps.Keys(scenarios)) {
		w := newWorld(t)
		for _, s := range scenarios[file] {
			w.take(t, s.input)
			visit(file+": "+s.title, w, random)
			all = append(all, w.list()...)
		}
	}
	for i := range 20 {
		w := newWorld(t)
		w.settings.Gateway.DataPlane = []string{"proxy", "envoy"}[i%2]
		for range 150 {
			if object := all[random.IntN(len(all))]; w.objects[label(object)] == nil {
				w.objects[label(object)] = object
			}
		}
		w.take(t, "{}")
		visit("a mixture", w, random)
	}
}

// sameOutcome compares the statuses too, whether or not they are due to be written.
func sameOutcome(a, b *Plan) bool {
	wanted := func(p *Plan) (objects []Object) {
		for _, s := range p.statuses {
			_, object := s.merge(time.Time{})
			objects = append(objects, object)
		}
		return objects
	}
	return reflect.DeepEqual([]any{a.Table, a.Secrets, a.Waiting, a.Notes, wanted(a)}, []any{b.Table, b.Secrets, b.Waiting, b.Notes, wanted(b)})
}

func TestOrderOfObjectsDoesNotMatter(t *testing.T) {
	eachWorld(t, func(name string, w *world, random *rand.Rand) {
		list := w.list()
		for range 8 {
			random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
			if got := w.build(list); !sameOutcome(w.plan, got) {
				t.Fatalf("%s: another order gives another plan:\n%s", name, difference(describeTable(w.plan.Table), describeTable(got.Table)))
			}
		}
	})
}

func TestObjectsOfNoConcernChangeNothing(t *testing.T) {
	dismissed := 0
	eachWorld(t, func(name string, w *world, _ *rand.Rand) {
		rest := slices.DeleteFunc(w.list(), func(object Object) bool { return !w.plan.Concerns(object) })
		if dismissed += len(w.objects) - len(rest); !sameOutcome(w.plan, w.build(rest)) {
			t.Errorf("%s: the plan depends on an object that it says is of no concern", name)
		}
	})
	if dismissed == 0 {
		t.Error("every object is of concern, so each pod of a cluster would cause a new plan")
	}
}
