//go:build interop

package interop

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const kedaToken = "the-token-of-keda"

// A scaledKind is a workload, a pool and a model, all named after the kind.
type scaledKind struct{ kind, group string }

var scaledKinds = []scaledKind{{"Deployment", "apps"}, {"StatefulSet", "apps"}, {"LeaderWorkerSet", "leaderworkerset.x-k8s.io"}}

func (k scaledKind) name() string { return strings.ToLower(k.kind) }

func (k scaledKind) manifest() string {
	spec := fmt.Sprintf("spec: {containers: [{name: engine, image: mock, args: [--served-model-name, %s], ports: [{containerPort: 8000}]}]}", k.name())
	template := fmt.Sprintf("{metadata: {labels: {app: %s}}, %s}", k.name(), spec)
	rest := fmt.Sprintf("selector: {matchLabels: {app: %s}}, template: %s", k.name(), template)
	if k.kind == "LeaderWorkerSet" {
		rest = fmt.Sprintf("leaderWorkerTemplate: {size: 2, leaderTemplate: %s, workerTemplate: {%s}}", template, spec)
	}
	return fmt.Sprintf("apiVersion: %s/v1\nkind: %s\nmetadata: {name: %s}\nspec: {replicas: 0, %s}", k.group, k.kind, k.name(), rest)
}

// scalingSettings has a gap between tokens that leaves a replica room for one request.
func scalingSettings() []string {
	settings := []string{"gateway.enabled=false", "config.policy=round-robin", "config.health.freezeAfter=5m", "config.keda.token=" + kedaToken}
	pool := func(i int, name string, most int, more ...string) {
		for _, key := range append(more, "name="+name, "models={"+name+"}", "ttftTarget=1s", "tokenGapTarget=1us", "replicas.idleAfter=2s", fmt.Sprint("replicas.max=", most)) {
			settings = append(settings, fmt.Sprintf("config.pools[%d].%s", i, key))
		}
	}
	for i, k := range scaledKinds {
		pool(i, k.name(), 3, "workload.kind="+k.kind, "workload.name="+k.name(), "pods.selector=app="+k.name(), "pods.ports={8000}")
	}
	pool(len(scaledKinds), podModel, 1, "pods.inferencePool=chat")
	return settings
}

func (n namespace) scaleOf(t *testing.T, k scaledKind) int64 {
	resource := schema.GroupVersionResource{Group: k.group, Version: "v1", Resource: k.name() + "s"}
	scale, err := n.dynamic.Resource(resource).Namespace(n.name).Get(t.Context(), k.name(), metav1.GetOptions{}, "scale")
	must(t, err)
	replicas, _, _ := unstructured.NestedInt64(scale.Object, "spec", "replicas")
	return replicas
}

// awaitSettled waits until the leader knows all, and has as many replicas as it wants.
func (n namespace) awaitSettled(t *testing.T, k scaledKind, replicas int) {
	type pool struct {
		Pool, Driver, Missing, Problem string
		Wanted, Ready                  int
	}
	eventually(t, func() error {
		var status struct{ Scaling []pool }
		err := n.awaitPods(t, controlPods, 1)[0].ask(t, "status", &status)
		return wanting(slices.Contains(status.Scaling, pool{Pool: k.name(), Driver: "workload", Wanted: replicas, Ready: replicas}), "the leader has %+v: %v", status, err)
	})
}

// timeRise prints how long after the step the API server has a higher scale.
func (n namespace) timeRise(t *testing.T, k scaledKind, what string, step func()) {
	before, began := n.scaleOf(t, k), time.Now()
	step()
	eventually(t, func() error { return wanting(n.scaleOf(t, k) > before, "the scale is still %d", before) })
	t.Logf("%s raised the scale from %d within %v", what, before, time.Since(began).Round(time.Millisecond))
}

func testScaling(t *testing.T, c *cluster) {
	c.startLWS(t)
	c.createCRDs(t, c.crds+"/keda")
	n := c.newNamespace(t, "scaling")
	for _, k := range scaledKinds {
		n.apply(t, k.manifest())
	}
	n.helm(t, scalingSettings()...)
	n.awaitPods(t, proxyPods, 1)
	front := c.entrance(n.clusterIP(t, "headway"), 8080)
	front.await(t, call{model: "absent"}, "404")
	for _, k := range scaledKinds {
		n.awaitSettled(t, k, 0)
	}

	if answer, _ := c.try("", "kubectl", "auth", "can-i", "patch", "deployments/headway-proxy", "--subresource=scale", "--namespace", n.name,
		"--as", "system:serviceaccount:"+n.name+":headway-control"); answer != "no\n" {
		t.Errorf("asked whether the role control may scale another workload, the cluster says %q", answer)
	}

	var parts sync.WaitGroup // These mostly wait, so they take none of the turns of parallel tests.
	defer parts.Wait()
	for _, k := range scaledKinds {
		parts.Go(func() { t.Run(k.kind, func(t *testing.T) { testWorkload(t, n, front, k) }) })
	}
	t.Run("KEDA", func(t *testing.T) { testHandingOver(t, n, front) })
}

// limit edits a pool's maximum in the release's ConfigMap, which is much quicker than an upgrade.
func (n namespace) limit(t *testing.T, k scaledKind, most int) {
	api := n.client.CoreV1().ConfigMaps(n.name)
	eventually(t, func() error {
		found, err := api.Get(t.Context(), "headway", metav1.GetOptions{})
		must(t, err)
		maximum := regexp.MustCompile(`(?s)(- models:\s+- ` + k.name() + `\n.*?max: )\d+`)
		found.Data["headway.yaml"] = maximum.ReplaceAllString(found.Data["headway.yaml"], fmt.Sprint("${1}", most))
		_, err = api.Update(t.Context(), found, metav1.UpdateOptions{})
		return err
	})
}

// heldStreams are a load that stays as it is. They are by their engines' addresses.
type heldStreams map[string][]io.Closer

func (h heldStreams) add(t *testing.T, front entrance, model string) {
	response, err := front.begin(call{model: model, stream: true})
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	line, _ := bufio.NewReader(response.Body).ReadString('\n')
	var first callResult
	if err := json.Unmarshal([]byte(strings.TrimPrefix(line, "data:")), &first); err != nil || first.Origin.App != model {
		t.Fatalf("a stream with status %s began with %q", response.Status, line)
	}
	h[first.Origin.Address] = append(h[first.Origin.Address], response.Body)
}

func (h heldStreams) end(p *pod) {
	for _, stream := range h[p.address("8000")] {
		_ = stream.Close()
	}
}

// testWorkload lowers the maximum to make the pool shrink while it is busy.
func testWorkload(t *testing.T, n namespace, front entrance, k scaledKind) {
	request, selector, held := call{model: k.name()}, "app="+k.name(), heldStreams{}
	first := make(chan callResult, 1)
	n.timeRise(t, k, "the first request", func() { go func() { first <- front.do(request) }() })
	if got := <-first; got.String() != k.name() {
		t.Fatalf("the first request got %s: %s", got, got.body)
	}
	held.add(t, front, k.name())
	n.awaitSettled(t, k, 1)
	n.timeRise(t, k, "a load step", func() {
		for range 3 {
			held.add(t, front, k.name())
		}
	})
	load, pods := front.startLoop(t, request), n.awaitPods(t, selector, 3)
	eventually(t, func() error {
		held.add(t, front, k.name())
		return wanting(len(held[pods[2].address("8000")]) >= 3, "the streams are %v", held)
	})

	// The cheapest is neither the oldest nor the newest, which a ReplicaSet would take by itself.
	goes := pods[1]
	held.end(goes)
	if n.limit(t, k, 2); k.kind != "Deployment" {
		goes = pods[2]
		front.awaitResults(t, request, byAddress, addresses(pods[:2], 8000)...)
		if load.awaitMore(t); n.scaleOf(t, k) != 3 {
			t.Errorf("the scale fell while %s had streams", goes.Name)
		}
		held.end(goes)
	}
	if slices.Contains(n.awaitPods(t, selector, 2), goes) {
		t.Errorf("%s was not the one to go", goes.Name)
	}
	load.awaitMore(t)
	load.stop()
	for _, p := range pods {
		held.end(p)
	}
	n.awaitPods(t, selector, 0)
	t.Logf("%d requests were answered on the way from 0 to 3 to 0", load.answers.Load())
}

// testHandingOver does by hand what KEDA would, once the stubs have been told to.
func testHandingOver(t *testing.T, n namespace, front entrance) {
	n.kubectl(t, "create", "--dry-run=server", "--validate=strict", "--filename", examplesDir+"/scaling/keda.yaml", "--filename", examplesDir+"/scaling/hpa.yaml")
	n.apply(t, manifest(t, examplesDir+"/model.yaml", "replicas: 2", "replicas: 0"))
	conn, err := n.dialService(t.Context(), n.clusterIP(t, "headway-keda")+":9003")
	must(t, err)
	must(t, conn.Close())
	client := exec.CommandContext(t.Context(), n.crds+"/keda/kedaclient", conn.RemoteAddr().String(), podModel, kedaToken)
	client.Stderr = t.Output()
	output, err := client.StdoutPipe()
	must(t, err)
	must(t, client.Start())
	lines := bufio.NewScanner(output)
	expect := func(want string) {
		t.Helper()
		if lines.Scan(); lines.Text() != want {
			t.Fatalf("KEDA's stubs got %q, want %q", lines.Text(), want)
		}
	}
	expect("Unauthenticated Unimplemented 1")
	expect("false false 0")
	answer := make(chan callResult, 1)
	go func() { answer <- front.do(call{}) }()
	expect("true true 1")
	n.kubectl(t, "scale", "deployment/chat", "--replicas=1")
	if got := <-answer; got.String() != podModel {
		t.Errorf("the request that waited got %s: %s", got, got.body)
	}
	expect("false false 0")
	must(t, client.Wait())
}
