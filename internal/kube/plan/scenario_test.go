package plan

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	inference "sigs.k8s.io/gateway-api-inference-extension/api/v1"
	gw "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "rewrite the scenarios' outcomes")

// A scenario is a file of steps, each of which changes the cluster that the last one left:
//
//	== What the step shows
//	Kind [namespace/]name: the rest of the object, or null to delete it
//	settings: changes to the Settings
//	unread: the names of the Secrets that are yet to be read
//	--
//	the lines of describe's text that went (-) and came (+)
//
// Each starts from this step, whose outcome is left out.
const opening = `
settings: {namespace: app, watch: ["*"], address: 192.0.2.1, gateway: {controllerName: example.com/headway, dataPlane: proxy}}
GatewayClass ours: {spec: {controllerName: example.com/headway}}`

type step struct{ title, input, outcome string }

var stepPattern = regexp.MustCompile(`(?s)^([^\n]+)\n(.*?)\n--\n(.*)$`)

func readScenarios(t *testing.T) map[string][]step {
	t.Helper()
	files, err := filepath.Glob("testdata/*.txt")
	if must(t, err); len(files) == 0 {
		t.Fatal("there are no scenarios")
	}
	scenarios := map[string][]step{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		for _, text := range strings.Split("\n"+string(text), "\n== ")[1:] {
			parts := stepPattern.FindStringSubmatch(text)
			if parts == nil {
				t.Fatalf("%s has a step without a line of two dashes:\n%s", file, text)
			}
			scenarios[file] = append(scenarios[file], step{parts[1], parts[2], parts[3]})
		}
	}
	return scenarios
}

func TestScenarios(t *testing.T) {
	for file, steps := range readScenarios(t) {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			w := newWorld(t)
			var rewritten []string
			for _, s := range steps {
				before := w.describe(t)
				w.take(t, s.input)
				outcome := difference(before, w.describe(t))
				if outcome != s.outcome && !*update {
					t.Errorf("%s\ngot:\n%swant:\n%s", s.title, outcome, s.outcome)
				}
				rewritten = append(rewritten, "== "+s.title+"\n"+s.input+"\n--\n"+outcome)
			}
			if *update {
				must(t, os.WriteFile(file, []byte(strings.Join(rewritten, "\n")), 0o644))
			}
		})
	}
}

func difference(before, after []string) string {
	var text strings.Builder
	only := func(sign string, these, others []string) {
		for _, line := range these {
			if !slices.Contains(others, line) {
				text.WriteString(sign + line + "\n")
			}
		}
	}
	only("- ", before, after)
	only("+ ", after, before)
	return text.String()
}

// A world is a cluster with a gateway that leads in it.
type world struct {
	settings Settings
	// objects are by their labels.
	objects map[string]Object
	unread  []string
	now     time.Time
	plan    *Plan
}

func newWorld(t *testing.T) *world {
	w := &world{objects: map[string]Object{}, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), plan: &Plan{}}
	w.take(t, opening)
	return w
}

func label(object Object) string {
	return reflect.TypeOf(object).Elem().Name() + " " + strings.TrimPrefix(NameOf(object).String(), "/")
}

// take applies a step, and writes the statuses that follow.
func (w *world) take(t *testing.T, input string) {
	t.Helper()
	var changes map[string]json.RawMessage
	must(t, yaml.Unmarshal([]byte(input), &changes))
	w.now, w.unread = w.now.Add(time.Minute), nil
	for key, body := range changes {
		switch key {
		case "settings":
			must(t, yaml.UnmarshalStrict(body, &w.settings))
		case "unread":
			must(t, yaml.Unmarshal(body, &w.unread))
		default:
			w.apply(t, key, body)
		}
	}
	for _, object := range w.build(w.list()).Updates(w.now) {
		body, err := json.Marshal(object)
		must(t, err)
		stored := reflect.New(reflect.TypeOf(object).Elem()).Interface().(Object)
		must(t, json.Unmarshal(body, stored))
		w.objects[label(stored)] = stored
	}
	w.plan = w.build(w.list())
	for _, object := range w.plan.Updates(w.now.Add(time.Second)) {
		t.Errorf("the status of %s would be written for ever", label(object))
	}
}

// apply keeps what an API server would of the object's last version, unless the step says otherwise.
func (w *world) apply(t *testing.T, key string, body []byte) {
	t.Helper()
	kind, name, _ := strings.Cut(key, " ")
	object := map[string]Object{
		"GatewayClass": &gw.GatewayClass{}, "Gateway": &gw.Gateway{}, "HTTPRoute": &gw.HTTPRoute{}, "ReferenceGrant": &gw.ReferenceGrant{},
		"InferencePool": &inference.InferencePool{}, "InferenceObjective": &Objective{}, "EndpointSlice": &discoveryv1.EndpointSlice{},
		"Pod": &corev1.Pod{}, "Service": &corev1.Service{}, "Secret": &corev1.Secret{}, "Namespace": &corev1.Namespace{},
	}[kind]
	if object == nil {
		t.Fatalf("%q is of no known kind", key)
	}
	if namespace, rest, found := strings.Cut(name, "/"); found {
		object.SetNamespace(namespace)
		name = rest
	} else if kind != "GatewayClass" && kind != "Namespace" {
		object.SetNamespace("app")
	}
	object.SetName(name)
	key = label(object)
	if string(body) == "null" {
		delete(w.objects, key)
		return
	}
	must(t, yaml.UnmarshalStrict(body, object))
	if secret, ok := object.(*corev1.Secret); ok {
		fillSecret(t, secret)
	}
	created := object.GetCreationTimestamp()
	created.Time = w.now
	object.SetGeneration(1)
	if old := w.objects[key]; old != nil {
		created = old.GetCreationTimestamp()
		object.SetGeneration(old.GetGeneration() + 1)
		if slices.Contains([]string{"GatewayClass", "Gateway", "HTTPRoute", "InferencePool"}, kind) {
			if status := reflect.ValueOf(object).Elem().FieldByName("Status"); status.IsZero() {
				status.Set(reflect.ValueOf(old).Elem().FieldByName("Status"))
			}
		}
	}
	object.SetCreationTimestamp(created)
	w.objects[key] = Trim(object)
	if again := Trim(w.objects[key].DeepCopyObject().(Object)); !reflect.DeepEqual(again, w.objects[key]) {
		t.Errorf("a second Trim changes %s", key)
	}
}

func (w *world) list() (objects []Object) {
	for _, key := range slices.Sorted(maps.Keys(w.objects)) {
		objects = append(objects, w.objects[key])
	}
	return objects
}

// build plans twice, as package kube does: the first plan says which Secrets to look for.
func (w *world) build(list []Object) *Plan {
	objects := &Objects{}
	for _, object := range list {
		objects.Add(object)
	}
	for name := range Build(w.settings, objects, w.plan.Table).Secrets {
		if objects.secrets[name] == nil && !slices.Contains(w.unread, name.Name) {
			objects.Add(NoSecret(name, "does not exist"))
		}
	}
	return Build(w.settings, objects, w.plan.Table)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
