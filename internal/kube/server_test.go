package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// A server is as much of an API server as the package needs: lists in pages of two, watches, and writes that check
// the resourceVersion. It validates nothing, and ignores label selectors.
// Its keys are an object's group/version/resource/namespace/name.
type server struct {
	*httptest.Server

	mu      sync.Mutex
	objects map[string]*unstructured.Unstructured
	// A resourceVersion is a place in events, and grown is closed when there is another.
	events []event
	grown  chan struct{}
	// calls are as "user verb key", where a collection's key has no name.
	calls  []string
	faults map[string]http.HandlerFunc
}

type event struct {
	key    string
	Type   string                     `json:"type"`
	Object *unstructured.Unstructured `json:"object"`
}

func newServer(t *testing.T, manifests ...string) *server {
	s := &server{objects: map[string]*unstructured.Unstructured{}, events: []event{{}}, grown: make(chan struct{}), faults: map[string]http.HandlerFunc{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	s.apply(t, manifests...)
	return s
}

func (s *server) apply(t *testing.T, manifests ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, manifest := range manifests {
		object := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal([]byte(manifest), object))
		k := &kind{resource: strings.ToLower(object.GetKind()) + "s"}
		if i := slices.IndexFunc(kinds, func(k *kind) bool { return k.name == object.GetKind() }); i >= 0 {
			k = kinds[i]
		}
		key := strings.Join([]string{object.GetAPIVersion(), k.resource, object.GetNamespace(), object.GetName()}, "/")
		object.SetGeneration(1)
		if old := s.objects[key]; old != nil && !k.builtIn {
			object.SetGeneration(old.GetGeneration() + 1)
			object.Object["status"] = old.Object["status"]
		}
		s.record("MODIFIED", key, object)
	}
}

func (s *server) remove(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record("DELETED", key, s.objects[key].DeepCopy())
	delete(s.objects, key)
}

func (s *server) record(change, key string, object *unstructured.Unstructured) {
	object.SetResourceVersion(strconv.Itoa(len(s.events) + 1))
	s.objects[key], s.events = object, append(s.events, event{key, change, object})
	close(s.grown)
	s.grown = make(chan struct{})
}

// show returns an object as JSON.
func (s *server) show(key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, _ := json.Marshal(s.objects[key])
	return string(text)
}

// fail answers the calls that match a pattern with a handler, or as usual again if that is nil.
func (s *server) fail(pattern string, handler http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults[pattern] = handler; handler == nil {
		delete(s.faults, pattern)
	}
}

func (s *server) count(pattern string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(regexp.MustCompile("(?m)^.*("+pattern+").*$").FindAllString(strings.Join(s.calls, "\n"), -1))
}

func refuse(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, http.StatusText(code), code) }
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// The first segment tells the users apart, since client-go sends no credentials in cleartext.
var pathPattern = regexp.MustCompile(`^/(\w+)/(?:api/(v1)|apis/([^/]+/[^/]+))(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(/status|/scale)?$`)

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	parts := pathPattern.FindStringSubmatch(r.URL.Path)
	user, key, verb := parts[1], parts[2]+parts[3]+"/"+parts[5]+"/"+parts[4]+"/"+parts[6], strings.ToLower(r.Method)
	if verb == "get" && parts[6] == "" {
		verb = map[bool]string{false: "list", true: "watch"}[r.FormValue("watch") == "true"]
	}
	handler := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		covers := func(other string) bool {
			name, named := strings.CutPrefix(r.FormValue("fieldSelector"), "metadata.name=")
			return strings.HasPrefix(other, strings.TrimRight(key, "/")+"/") && (!named || other == key+name)
		}
		switch verb {
		case "list":
			s.list(w, r, covers)
		case "watch":
			s.watch(w, r, covers)
		case "patch":
			s.patch(w, r, key)
		default:
			s.single(w, r, key, parts[7] != "")
		}
	}
	call := user + " " + verb + " " + key + parts[7]
	s.mu.Lock()
	s.calls = append(s.calls, call)
	for pattern, fault := range s.faults {
		if regexp.MustCompile(pattern).MatchString(call) {
			handler = fault
		}
	}
	s.mu.Unlock()
	handler(w, r)
}

func (s *server) list(w http.ResponseWriter, r *http.Request, covers func(string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Each page has the first one's resourceVersion, or a watch would miss what changed in between.
	version, after, _ := strings.Cut(r.FormValue("continue"), " ")
	position := metav1.ListMeta{ResourceVersion: cmp.Or(version, strconv.Itoa(len(s.events)))}
	var items []any
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if covers(key) && key > after && position.Continue == "" {
			if items = append(items, s.objects[key]); len(items) == 2 {
				position.Continue = position.ResourceVersion + " " + key
			}
		}
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"metadata": position, "items": items})
}

func (s *server) watch(w http.ResponseWriter, r *http.Request, covers func(string) bool) {
	seen, _ := strconv.Atoi(r.FormValue("resourceVersion"))
	for r.Context().Err() == nil {
		s.mu.Lock()
		events, grown := s.events[seen:], s.grown
		s.mu.Unlock()
		for _, e := range events {
			if seen++; covers(e.key) {
				_ = json.NewEncoder(w).Encode(e)
			}
		}
		w.(http.Flusher).Flush()
		select {
		case <-grown:
		case <-r.Context().Done():
		}
	}
}

// patch merges into a pod or a scale.
func (s *server) patch(w http.ResponseWriter, r *http.Request, key string) {
	var patch map[string]any
	_ = json.NewDecoder(r.Body).Decode(&patch)
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.objects[key].DeepCopy()
	if next == nil {
		refuse(http.StatusNotFound)(w, r)
	} else if merge(next.Object, patch); next.GetResourceVersion() != s.objects[key].GetResourceVersion() {
		refuse(http.StatusConflict)(w, r)
	} else if r.FormValue("dryRun") == "" {
		s.record("MODIFIED", key, next)
	}
}

func merge(into, patch map[string]any) {
	for name, value := range patch {
		inner, isObject := value.(map[string]any)
		switch {
		case value == nil:
			delete(into, name)
		case !isObject:
			into[name] = value
		case into[name] == nil:
			into[name] = map[string]any{}
			fallthrough
		default:
			merge(into[name].(map[string]any), inner)
		}
	}
}

// single reads an object, or writes a Lease or a status.
func (s *server) single(w http.ResponseWriter, r *http.Request, key string, status bool) {
	body, _ := io.ReadAll(r.Body)
	if lease, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil); err == nil {
		lease.GetObjectKind().SetGroupVersionKind(*kind)
		body, _ = json.Marshal(lease)
	}
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(body); r.Method != http.MethodGet && err != nil {
		http.Error(w, fmt.Sprint(err), http.StatusBadRequest)
		return
	}
	if r.Method == http.MethodPost {
		key += object.GetName()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch old := s.objects[key]; {
	case old == nil && r.Method != http.MethodPost:
		refuse(http.StatusNotFound)(w, r)
		return
	case r.Method == http.MethodGet:
	case old != nil && old.GetResourceVersion() != object.GetResourceVersion():
		refuse(http.StatusConflict)(w, r)
		return
	case status:
		next := old.DeepCopy()
		next.Object["status"] = object.Object["status"]
		s.record("MODIFIED", key, next)
	default:
		s.record("MODIFIED", key, object)
	}
	_ = json.NewEncoder(w).Encode(s.objects[key])
}
