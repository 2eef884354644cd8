//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/internal/e2b"
	"github.com/headway-gateway/headway/internal/sandboxes"
)

const podTemplates = `[
  {name: base, image: python, warm: 1, maxWarm: 3, env: {EDITION: %s}, limits: {memory: 256MiB, cpu: 0.5}},
  {name: cold, image: python, maxWarm: 1, start: "echo $$ >started", ready: "test -s started", network: {allow: ["*"]}},
  {name: broken, image: python, maxWarm: 1, start: "echo no luck; exit 3", ready: "false"}]`

// TestAgentSandbox has the real API server and controller. Pods are the real agent as a plain process, without gVisor.
func TestAgentSandbox(t *testing.T) {
	inClusterNetwork(t, fetchAgentSandbox, func(crds string) {
		c := startControlPlane(t, crds)
		boxes := c.newNamespace(t, "boxes")
		boxes.kubectl(t, "label", "namespace", boxes.name, "pod-security.kubernetes.io/enforce=restricted")
		testUnfitCluster(t, boxes)
		c.startAgentSandbox(t)
		c.startNodes(newNode(firstNode, map[string]string{"cpu": "64", "memory": "1Ti", "pods": "110"}, nil))
		first := c.installSandboxes(t, "first", fmt.Sprintf(podTemplates, "one"))
		second := c.installSandboxes(t, "second", "[{name: base, image: python, warm: 1, maxWarm: 1}]")
		first.connect(t)
		second.connect(t)
		neighbour := second.claim(t, e2b.NewSandbox{})
		for _, part := range []struct {
			name string
			test func(*testing.T, sandboxRelease, namespace)
		}{
			{"warm and cold claims", testPodClaims},
			{"demand", testPodDemand},
			{"timeouts and deleted pods", testPodEndings},
			{"a quota", testPodQuota},
			{"pause", testPodPause},
			{"a changed template", testPodEditions},
			{"kill -9", testPodAdoption},
		} {
			runStep(t, part.name, func(t *testing.T) { part.test(t, first, boxes) })
		}
		wantPrinted(t, neighbour, "echo unharmed", "unharmed")

		runStep(t, "a gateway that vanishes leaves nothing", func(t *testing.T) {
			own := second.ownerSelector(t)
			second.gatewayPod(t).crash()
			anchor := boxes.awaitObjects(t, "sandboxes", own, 1)[0]
			boxes.kubectl(t, "patch", anchor, "--type=merge", "--patch", `{"spec": {"shutdownTime": "2020-01-01T00:00:00Z"}}`)
			boxes.awaitObjects(t, everyKind, own, 0)
		})
		runStep(t, "a stop leaves only the claims", func(t *testing.T) {
			own, kept := first.ownerSelector(t), boxes.podOf(t, first.claim(t, e2b.NewSandbox{}))
			first.kubectl(t, "delete", "statefulset", "headway-sandboxes")
			if left := boxes.awaitObjects(t, "sandboxwarmpools,pods", own, 1); left[0] != "pod/"+kept.Name {
				t.Errorf("%s is left, want the pod %s", left, kept.Name)
			}
		})
		c.checkNothingForbidden(t, ":headway-")
	})
}

const everyKind = "sandboxes,sandboxclaims,sandboxwarmpools,sandboxtemplates,pods"

// testUnfitCluster mends each lack once the gateway has named it.
func testUnfitCluster(t *testing.T, n namespace) {
	dir := t.TempDir()
	wantRefusal := func(kubeconfig, want string) {
		t.Helper()
		writeJSON(t, dir+"/config", object{
			"stateDir": dir, "kubernetes": object{"kubeconfig": kubeconfig}, "tenants": []object{{"name": "owner", "keys": []string{ownerKey}}},
			"sandboxes": object{
				"runtime": "kubernetes", "namespace": n.name, "templates": []object{{"name": "base", "image": "python"}},
				"pods": object{"agentImage": "headway", "gatewayLabels": object{"app": "headway"}},
			},
		})
		ctx, cancel := context.WithTimeout(t.Context(), settleLimit)
		defer cancel()
		if output, err := exec.CommandContext(ctx, gatewayBinary, "serve", "--config", dir+"/config").CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("the gateway ended with %v and %q, want %q", err, output, want)
		}
	}
	const class = "apiVersion: node.k8s.io/v1\nkind: RuntimeClass\nmetadata: {name: gvisor}\nhandler: "
	n.kubectl(t, "create", "serviceaccount", "powerless")
	must(t, n.writeKubeconfig(dir+"/powerless", strings.TrimSpace(n.kubectl(t, "create", "token", "powerless")), n.name))
	wantRefusal(dir+"/powerless", "needs the rights to list, watch, create, patch, delete sandboxtemplates")
	wantRefusal(n.path("kubeconfig"), "install agent-sandbox")
	n.createCRDs(t, n.crds)
	wantRefusal(n.path("kubeconfig"), `"gvisor" not found`)
	n.apply(t, class+"runc")
	wantRefusal(n.path("kubeconfig"), `has the handler "runc"`)
	n.kubectl(t, "delete", "runtimeclass", "gvisor")
	n.apply(t, class+"runsc")
}

func testPodClaims(t *testing.T, r sandboxRelease, boxes namespace) {
	r.awaitTemplate(t, "base", func(s sandboxes.TemplateStatus) bool { return s.Warm > 0 && s.RefillSeconds > 0 })
	warm, cold := r.claim(t, e2b.NewSandbox{EnvVars: map[string]string{"SECRET": "mine"}}), r.claim(t, e2b.NewSandbox{TemplateID: "cold"})
	if !warm.Warm || cold.Warm {
		t.Errorf("warm is %t and %t, want true and false", warm.Warm, cold.Warm)
	}
	wantPrinted(t, warm, "echo $EDITION $SECRET $(id -u)", "one mine 1000")
	wantPrinted(t, cold, "grep -c '^[0-9]' started", "1")

	p := boxes.podOf(t, warm)
	limits := p.Spec.Containers[0].Resources.Limits
	if got := fmt.Sprintf("%s %t %v %d", *p.Spec.RuntimeClassName, *p.Spec.AutomountServiceAccountToken, limits.Cpu(), limits.Memory().Value()>>20); got != "gvisor false 500m 256" {
		t.Errorf("the pod's class, token, CPU and MiB are %s", got)
	}
	boxes.wantPolicy(t, p, r.gatewayPod(t), 0)
	boxes.wantPolicy(t, boxes.podOf(t, cold), r.gatewayPod(t), 1)

	if _, err := r.Create(t.Context(), e2b.NewSandbox{TemplateID: "broken"}); err == nil || !strings.Contains(err.Error(), "no luck") {
		t.Errorf("a claim of a broken template got %v, want its last words", err)
	}
	must(t, errors.Join(warm.Kill(t.Context()), cold.Kill(t.Context())))
	if p.deleted.Err() == nil {
		t.Error("a pod has outlasted its kill")
	}
	boxes.awaitObjects(t, "sandboxclaims", r.ownerSelector(t), 0)
}

// wantPolicy checks the NetworkPolicy that the controller has made for the pod. Nothing here enforces it.
func (n namespace) wantPolicy(t *testing.T, p, gateway *pod, waysOut int) {
	t.Helper()
	policy, err := n.client.NetworkingV1().NetworkPolicies(n.name).Get(t.Context(), p.Labels["headway-gateway.github.io/sandbox-template"]+"-network-policy", metav1.GetOptions{})
	must(t, err)
	selects := func(selector *metav1.LabelSelector, labels map[string]string) bool {
		for name, value := range selector.MatchLabels {
			if labels[name] != value {
				return false
			}
		}
		return len(selector.MatchLabels) > 0
	}
	spec := policy.Spec
	from := spec.Ingress[0].From[0]
	if !selects(&spec.PodSelector, p.Labels) || len(spec.PolicyTypes) != 2 || len(spec.Egress) != waysOut || selects(from.PodSelector, p.Labels) ||
		!selects(from.PodSelector, gateway.Labels) || !selects(from.NamespaceSelector, map[string]string{"kubernetes.io/metadata.name": gateway.Namespace}) {
		t.Errorf("the pod %s has the policy %v", p.Name, spec.String())
	}
}

func testPodDemand(t *testing.T, r sandboxRelease, _ namespace) {
	var claims sync.WaitGroup
	for range 6 {
		claims.Go(func() {
			s, err := r.Create(t.Context(), e2b.NewSandbox{})
			if err == nil {
				err = s.Kill(t.Context())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	defer claims.Wait()
	eventually(t, func() error {
		replicas := r.cluster.kubectl(t, "get", "sandboxwarmpools", "--namespace", "boxes", "--output", "jsonpath={.items[*].spec.replicas}")
		return wanting(strings.Contains(replicas, "3"), "the pools have %s replicas, want one with 3", replicas)
	})
}

func testPodEndings(t *testing.T, r sandboxRelease, boxes namespace) {
	_, err := r.Create(t.Context(), e2b.NewSandbox{Timeout: 1})
	must(t, err)
	evicted := r.claim(t, e2b.NewSandbox{})
	boxes.kubectl(t, "delete", "pod", boxes.podOf(t, evicted).Name, "--wait=false")
	r.awaitTemplate(t, "base", func(s sandboxes.TemplateStatus) bool { return s.TimedOut == 1 && s.Died == 1 })
	must(t, r.post(evicted, "connect", http.StatusNotFound))
	boxes.awaitObjects(t, "sandboxclaims", r.ownerSelector(t), 0)
}

func testPodQuota(t *testing.T, r sandboxRelease, boxes namespace) {
	boxes.kubectl(t, "create", "quota", "none", "--hard=pods=0")
	defer boxes.kubectl(t, "delete", "quota", "none")
	boxes.kubectl(t, "patch", "quota", "none", "--subresource=status", "--patch", `{"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}`) // as its controller would
	eventually(t, func() error {
		s, err := r.Create(t.Context(), e2b.NewSandbox{TemplateID: "cold"})
		if err == nil {
			must(t, s.Kill(t.Context()))
		}
		refusal, _ := errors.AsType[e2b.Error](err)
		return wanting(refusal.Code == http.StatusServiceUnavailable && strings.Contains(refusal.Message, "exceeded quota"), "a claim got %v, want 503", err)
	})
}

func testPodPause(t *testing.T, r sandboxRelease, boxes namespace) {
	s := r.claim(t, e2b.NewSandbox{EnvVars: map[string]string{"SECRET": "mine"}})
	wantPrinted(t, s, "touch note; ls note", "note")
	p := boxes.podOf(t, s)
	must(t, r.post(s, "pause", http.StatusNoContent))
	if mode := boxes.kubectl(t, "get", "sandbox", p.Name, "--output", "jsonpath={.spec.operatingMode}"); mode != "Suspended" || p.deleted.Err() == nil {
		t.Errorf("a paused Sandbox is %s, and its pod's deletion is %v", mode, p.deleted.Err())
	}
	must(t, r.post(s, "connect", http.StatusCreated))
	wantPrinted(t, s, "test -e note || echo $SECRET, without files", "mine, without files")
	must(t, s.Kill(t.Context()))
}

func testPodEditions(t *testing.T, r sandboxRelease, boxes namespace) {
	old, own := r.claim(t, e2b.NewSandbox{}), r.ownerSelector(t)
	p := boxes.podOf(t, old)
	r.setTemplates(t, "[{name: base, image: python, warm: 1, maxWarm: 1, env: {EDITION: two}}]")
	boxes.awaitObjects(t, "sandboxwarmpools", own, 1)
	boxes.awaitObjects(t, "sandboxtemplates", own, 2)
	next := r.claim(t, e2b.NewSandbox{})
	wantPrinted(t, next, "echo $EDITION", "two")
	wantPrinted(t, old, "echo $EDITION", "one")
	boxes.wantPolicy(t, p, r.gatewayPod(t), 0)
	must(t, errors.Join(old.Kill(t.Context()), next.Kill(t.Context())))
	boxes.awaitObjects(t, "sandboxtemplates", own, 1)
}

func testPodAdoption(t *testing.T, r sandboxRelease, boxes namespace) {
	gateway := r.gatewayPod(t)
	records := gateway.workload.(*containers).dir + "/state/sandbox-claims"
	unrecorded := boxes.podOf(t, r.claim(t, e2b.NewSandbox{}))
	record, _ := filepath.Glob(records + "/*")
	kept, paused, replaced := r.claim(t, e2b.NewSandbox{}), r.claim(t, e2b.NewSandbox{}), r.claim(t, e2b.NewSandbox{})
	wantPrinted(t, kept, "echo still here >note", "")
	must(t, r.post(paused, "pause", http.StatusNoContent))
	lost := boxes.podOf(t, replaced)

	gateway.crash()
	must(t, os.Remove(record[0]))
	boxes.kubectl(t, "delete", "pod", lost.Name)
	gateway.startAgain(t)
	awaitDeleted(t, unrecorded)
	eventually(t, func() error { return r.post(paused, "connect", http.StatusCreated) })
	wantPrinted(t, kept, "cat note", "still here")
	wantPrinted(t, paused, "echo $EDITION", "two")
	must(t, r.post(replaced, "connect", http.StatusNotFound))
	must(t, errors.Join(kept.Kill(t.Context()), paused.Kill(t.Context())))
	boxes.awaitObjects(t, "sandboxclaims", r.ownerSelector(t), 0)
}
