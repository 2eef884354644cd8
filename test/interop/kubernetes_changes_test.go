//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// testChanges changes pods and the release under load.
func testChanges(t *testing.T, c *cluster, plane string) {
	// Under round robin, a pod that gets no request has been taken out.
	n := c.install(t, "changes-"+plane, "gateway.dataPlane="+plane, "config.policy=round-robin", "picker.enabled=true")
	front, pods := n.serveExamples(t)
	front.awaitResults(t, call{}, byAddress, addresses(pods, 8000)...)
	loop := front.startLoop(t)

	takeOut := func(t *testing.T, change func(*pod)) {
		victim, finish := front.holdStream(t, call{}, pods)
		began := time.Now()
		change(victim)
		eventually(t, func() error {
			before := victim.engine().served.Load()
			loop.awaitMore(t)
			return wanting(victim.engine().served.Load() == before, "%s still gets requests", victim.Name)
		})
		delay := max(0, victim.engine().lastRequest.Load().Sub(began))
		if t.Logf("its last request came %v after the change", delay.Round(time.Millisecond)); delay > 20*time.Second {
			t.Error("that is far beyond the target of 1 s")
		}
		finish()
	}
	runStep(t, "an unready pod gets no request, and finishes its stream", func(t *testing.T) {
		takeOut(t, func(p *pod) { p.failing.Store(true) })
		for _, p := range pods {
			p.failing.Store(false)
		}
		front.awaitResults(t, call{}, byAddress, addresses(pods, 8000)...)
	})
	runStep(t, "so does a terminating pod", func(t *testing.T) {
		takeOut(t, func(p *pod) {
			must(t, c.client.CoreV1().Pods(n.name).Delete(t.Context(), p.Name, metav1.DeleteOptions{}))
		})
	})
	runStep(t, "scaling fails no request", func(t *testing.T) {
		for _, replicas := range []int{5, 1} {
			n.kubectl(t, "scale", "deployment/chat", "--replicas", fmt.Sprint(replicas))
			pods = n.awaitPods(t, "app=chat", replicas)
			front.awaitResults(t, call{}, byAddress, addresses(pods, 8000)...)
			loop.awaitMore(t)
		}
	})

	proxy := n.awaitPods(t, proxyPods, 1)[0]
	runStep(t, "an upgrade of the config is reloaded", func(t *testing.T) {
		token := func() string {
			return n.kubectl(t, "get", "secret/headway-envoy", "--ignore-not-found", "--output", "jsonpath={.data}")
		}
		before := token()
		n.helm(t, "config.policy=learned-ttft", "config.aliases.talk=chat")
		front.await(t, call{model: "talk"}, "chat")
		if n.awaitPods(t, proxyPods, 1)[0] != proxy {
			t.Error("the proxy was replaced")
		}
		if after := token(); after != before || (after != "") != (plane == "envoy") {
			t.Errorf("the token went from %q to %q", before, after)
		}
	})
	runStep(t, "one that needs a restart rolls the pods, and cuts nothing", func(t *testing.T) {
		_, finish := front.holdStream(t, call{}, pods)
		n.helm(t, "config.log.format=json")
		eventually(t, func() error {
			response, err := send(t.Context(), http.MethodGet, "http://"+proxy.address("client")+"/v1/models", nil)
			return wanting(err != nil || response.Body.Close() != nil, "the old proxy still takes requests")
		})
		loop.awaitMore(t)
		finish()
	})
	loop.stop()
	t.Logf("%d requests were answered", loop.answers.Load())
}

func testElection(t *testing.T, c *cluster) {
	n := c.install(t, "election", "control.replicas=2")
	front, _ := n.serveExamples(t)
	controls := n.awaitPods(t, controlPods, 2)
	leaders := slices.DeleteFunc(slices.Clone(controls), func(p *pod) bool { return !p.leads(t) })
	if len(leaders) != 1 || n.awaitPods(t, proxyPods, 1)[0].leads(t) {
		t.Fatalf("%d controls lead, want one and no proxy", len(leaders))
	}
	leaders[0].crash()
	began := time.Now()
	n.kubectl(t, "apply", "--filename", examplesDir+"/more/canary.yaml")
	front.awaitResults(t, call{}, callResult.String, "chat", "chat-next")
	n.awaitAccepted(t, "inference", "httproutes/chat", "inferencepools/chat-next")
	t.Logf("the other control wrote status %v after the leader was killed", time.Since(began).Round(time.Second))
}

func (p *pod) leads(t *testing.T) bool {
	var status struct{ Kubernetes struct{ Leads bool } }
	must(t, p.ask(t, "status", &status))
	return status.Kubernetes.Leads
}

func testOutage(t *testing.T, c *cluster) {
	var releases []namespace
	var fronts []entrance
	var loops []*callLoop
	for _, plane := range []string{"proxy", "envoy"} {
		releases = append(releases, c.install(t, "outage-"+plane, "gateway.dataPlane="+plane))
	}
	for _, n := range releases {
		front, _ := n.serveExamples(t)
		fronts, loops = append(fronts, front), append(loops, front.startLoop(t))
	}
	awaitProblem := func(n namespace, want bool) {
		eventually(t, func() error {
			var status struct{ Kubernetes struct{ Problem string } }
			must(t, n.awaitPods(t, proxyPods, 1)[0].ask(t, "status", &status))
			return wanting((status.Kubernetes.Problem != "") == want, "the proxy reports the problem %q", status.Kubernetes.Problem)
		})
	}

	c.api.kill()
	func() {
		defer c.startAPIServer(t) // Clean-ups need it too.
		for i, n := range releases {
			awaitProblem(n, true)
			loops[i].awaitMore(t)
			proxy := n.awaitPods(t, proxyPods, 1)[0]
			response, err := send(t.Context(), http.MethodGet, "http://"+proxy.address("admin")+"/readyz", nil)
			must(t, err)
			must(t, response.Body.Close())
		}
	}()

	for _, n := range releases {
		n.apply(t, httpRoute("after", "inference", "after.example", ruleTo(poolRef("chat", ""))),
			httpRoute("dead-end", "inference", "dead-end.example", ruleTo(poolRef("absent", ""))))
	}
	for i, n := range releases {
		fronts[i].await(t, call{host: "dead-end.example"}, "500")
		n.awaitAccepted(t, "inference", "httproutes/after")
		awaitProblem(n, false)
	}
}
