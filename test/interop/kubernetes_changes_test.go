//go:build interop

package interop

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// testChanges changes pods and the release under load.
func testChanges(t *testing.T, c *cluster, plane string) {
	// Under round robin, a pod that gets no request has been taken out. With a tenant, Envoy cannot do without the picker.
	n := c.install(t, "changes-"+plane, "gateway.dataPlane="+plane, "config.policy=round-robin", "picker.enabled=true", aliceAlone)
	n.apply(t, engines("plain", 2, 8000), httpRoute("plain", "inference", "plain.example", ruleTo(serviceRef("plain", ""))))
	front, pods := n.serveExamples(t)
	plain, plainPods := call{host: "plain.example"}, n.awaitPods(t, "app=plain", 2)
	front.awaitResults(t, plain, byAddress, addresses(plainPods, 8000)...)
	loop, plainLoop := front.startLoop(t, call{}), front.startLoop(t, plain)

	makeUnready := func(p *pod) { must(t, p.report(false)) }
	terminate := func(p *pod) {
		must(t, c.client.CoreV1().Pods(n.name).Delete(t.Context(), p.Name, metav1.DeleteOptions{}))
	}
	for _, step := range []struct {
		name   string
		loop   *callLoop
		pods   []*pod
		change func(*pod)
	}{
		{"an unready pod", loop, pods, makeUnready},
		{"an unready pod of a Service", plainLoop, plainPods, makeUnready},
		{"a terminating pod", loop, pods, terminate},
		{"a terminating pod of a Service", plainLoop, plainPods, terminate},
	} {
		runStep(t, step.name+" gets no request, and finishes its stream", func(t *testing.T) {
			front.awaitResults(t, step.loop.call, byAddress, addresses(step.pods, 8000)...)
			victim, finish := front.holdStream(t, step.loop.call, step.pods)
			began := time.Now()
			step.change(victim)
			eventually(t, func() error {
				before := victim.engine().served.Load()
				step.loop.awaitMore(t)
				return wanting(victim.engine().served.Load() == before, "%s still gets requests", victim.Name)
			})
			delay := max(0, victim.engine().lastRequest.Load().Sub(began))
			t.Logf("%s, %s: its last request came %v after the call to the API server began", plane, step.name, delay.Round(time.Millisecond))
			if finish(); victim.deleted.Err() == nil {
				must(t, victim.report(true))
			}
		})
	}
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
		_, finishPlain := front.holdStream(t, plain, n.awaitPods(t, "app=plain", 2))
		n.helm(t, "config.log.format=json")
		eventually(t, func() error {
			conn, err := net.Dial("tcp", proxy.address("client"))
			return wanting(err != nil || conn.Close() != nil, "the old proxy still takes requests")
		})
		loop.awaitMore(t)
		finish()
		loop.awaitMore(t) // All that holds the pod now is a stream that no picker sees.
		finishPlain()
		eventually(t, func() error {
			_, err := c.client.CoreV1().Pods(n.name).Get(t.Context(), proxy.Name, metav1.GetOptions{})
			return wanting(apierrors.IsNotFound(err), "the old proxy is still there: %v", err)
		})
		loop.awaitMore(t)
	})
	t.Logf("%d requests were answered", loop.answers.Load()+plainLoop.answers.Load())
}

func testElection(t *testing.T, c *cluster) {
	n := c.install(t, "election", "control.replicas=2")
	front, _ := n.serveExamples(t)
	leader := func() *pod {
		leaders := slices.DeleteFunc(n.awaitPods(t, controlPods, 2), func(p *pod) bool { return !p.leads(t) })
		if len(leaders) != 1 || n.awaitPods(t, proxyPods, 1)[0].leads(t) {
			t.Fatalf("%d controls lead, want one and no proxy", len(leaders))
		}
		return leaders[0]
	}

	first, began := leader(), time.Now()
	n.kubectl(t, "delete", "pod", first.Name)
	n.apply(t, httpRoute("after", "inference", "after.example", ruleTo(poolRef("chat", ""))))
	n.awaitAccepted(t, "inference", "httproutes/after")
	t.Logf("another control wrote status %v after the leader was deleted", time.Since(began).Round(100*time.Millisecond))

	leader().crash()
	began = time.Now()
	n.kubectl(t, "apply", "--filename", examplesDir+"/more/canary.yaml")
	front.awaitResults(t, call{}, callResult.String, "chat", "chat-next")
	n.awaitAccepted(t, "inference", "httproutes/chat", "inferencepools/chat-next")
	t.Logf("another control wrote status %v after the leader was killed", time.Since(began).Round(100*time.Millisecond))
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
		releases = append(releases, c.install(t, "outage-"+plane, "gateway.dataPlane="+plane, "config.policy=round-robin"))
	}
	for _, n := range releases {
		front, _ := n.serveExamples(t)
		fronts, loops = append(fronts, front), append(loops, front.startLoop(t, call{}))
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
		pods := n.awaitPods(t, "app=chat", 2)
		must(t, pods[0].report(false))
		fronts[i].awaitResults(t, call{}, byAddress, pods[1].address("8000"))
	}
}
