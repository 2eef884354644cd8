//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// The reference picker chooses among the addresses in the first header, and puts the one that Envoy reports in the second.
const steerHeader, servedHeader = "Test-Epp-Endpoint-Selection", "X-Conformance-Test-Served-Endpoint"

// inferencePool takes further fields of the spec.
func inferencePool(name, app, fields string, ports ...int) string {
	var list []string
	for _, port := range ports {
		list = append(list, fmt.Sprintf("{number: %d}", port))
	}
	return fmt.Sprintf("apiVersion: inference.networking.k8s.io/v1\nkind: InferencePool\nmetadata: {name: %s}\n"+
		"spec: {selector: {matchLabels: {app: %s}}, targetPorts: [%s], %s}", name, app, strings.Join(list, ", "), fields)
}

func pickerRef(pool, failureMode string) string {
	return fmt.Sprintf("endpointPickerRef: {name: %s-picker, port: {number: 9002}, failureMode: %s}", pool, failureMode)
}

// testConformance restates the cases of the inference extension's conformance suite, under their names there. It is not that suite.
func testConformance(t *testing.T, c *cluster) {
	infra := c.install(t, "conformance", "gateway.dataPlane=envoy", "watch={*}")
	infra.apply(t, manifest(t, "testdata/kube-conformance.yaml"))
	n := c.newNamespace(t, "pools")
	n.kubectl(t, "create", "role", "picker", "--verb=get,list,watch", "--resource=pods,inferencepools")
	n.kubectl(t, "create", "rolebinding", "picker", "--role=picker", "--serviceaccount=pools:default")
	route := func(name, gateway string, rules ...string) string {
		return httpRoute(name, gateway+", namespace: "+infra.name, name+"."+gateway+".example", rules...)
	}
	manifests := []string{
		engines("one", 3, 3000), engines("two", 2, 3000), engines("ranks", 2, 3000, 3002, 3004),
		inferencePool("one", "one", pickerRef("one", "FailClose"), 3000),
		inferencePool("two", "two", pickerRef("two", "FailOpen")+", appProtocol: http", 3000),
		inferencePool("ranks", "ranks", pickerRef("ranks", "FailClose")+", appProtocol: kubernetes.io/h2c", 3000, 3002, 3004),
		inferencePool("lost", "one", pickerRef("lost", "FailClose"), 3000),
		inferencePool("bare", "one", "", 3000),
		route("one", "first", ruleTo(poolRef("one", ""))),
		route("two", "second", ruleTo(poolRef("two", ""))),
		route("ranks", "first", ruleTo(poolRef("ranks", ""))),
		route("ranks-too", "second", ruleTo(poolRef("ranks", ""))),
		route("weighted", "first", ruleTo(poolRef("one", "weight: 70"), poolRef("two", "weight: 30"))),
		route("rules", "first", ruleFor("{path: {value: /one}}", poolRef("one", "")), ruleFor("{path: {value: /two}}", poolRef("two", ""))),
		route("same-port", "first", ruleTo(poolRef("one", "port: 3000"))),
		route("other-port", "first", ruleTo(poolRef("one", "port: 8888"))),
		route("lost", "first", ruleTo(poolRef("lost", ""))),
		route("bare", "first", ruleTo(poolRef("bare", ""))),
		route("absent", "first", ruleTo(poolRef("absent", ""))),
	}
	for i, pool := range []string{"one", "two", "ranks"} {
		manifests = append(manifests, manifest(t, "testdata/kube-lwepp.yaml", "POOL", pool, "PORT", fmt.Sprint(9100+i)))
	}
	n.apply(t, manifests...)
	first, second := c.entrance(infra.awaitGateway(t, "first"), 80), c.entrance(infra.awaitGateway(t, "second"), 80)
	one, two, ranks := addresses(n.awaitPods(t, "app=one", 3), 3000), addresses(n.awaitPods(t, "app=two", 2), 3000), n.awaitPods(t, "app=ranks", 2)
	steered := func(host string, to ...string) call {
		return call{host: host + ".example", path: "/any/path", header: []string{steerHeader, strings.Join(to, ",")}}
	}
	get := func(host, path string) call { return call{method: http.MethodGet, host: host + ".example", path: path} }

	t.Run("InferencePoolAccepted", func(t *testing.T) { n.awaitAccepted(t, "first", "inferencepools/one", "httproutes/one") })
	t.Run("GatewayFollowingEPPRouting", func(t *testing.T) {
		for _, subset := range [][]string{one[2:], one[:2], one} {
			first.awaitResults(t, steered("one.first", subset...), byAddress, subset...)
		}
	})
	t.Run("GatewayFollowingEPPRoutingWithDataParallelism", func(t *testing.T) {
		all, fixed := addresses(ranks[:1], 3000, 3002, 3004), ranks[1].address("3002")
		first.awaitResults(t, steered("ranks.first", ranks[0].ip), byAddress, all...)
		first.awaitResults(t, steered("ranks.first", ranks[0].ip, fixed), byAddress, append(all, fixed)...)
	})
	t.Run("GatewayDestinationEndpointServed", func(t *testing.T) {
		for _, address := range one {
			first.awaitResults(t, steered("one.first", address), func(r callResult) string { return r.header.Get(servedHeader) }, address)
		}
	})
	t.Run("GatewayWeightedAcrossTwoInferencePools", func(t *testing.T) {
		n.awaitAccepted(t, "first", "httproutes/weighted", "inferencepools/two")
		first.expectShares(t, steered("weighted.first", slices.Concat(one, two)...), map[string]float64{"one": 0.7, "two": 0.3})
		first.awaitResults(t, steered("weighted.first", one[0], two[1]), byAddress, one[0], two[1])
	})
	t.Run("HTTPRouteMultipleGatewaysDifferentPools", func(t *testing.T) {
		n.awaitAccepted(t, "second", "httproutes/two", "inferencepools/two")
		first.await(t, get("one.first", "/"), "one")
		second.await(t, get("two.second", "/"), "two")
	})
	t.Run("HTTPRouteMultipleRulesDifferentPools", func(t *testing.T) {
		n.awaitAccepted(t, "first", "httproutes/rules")
		first.await(t, get("rules.first", "/one"), "one")
		first.await(t, get("rules.first", "/two"), "two")
	})
	t.Run("InferencePoolAppProtocol", func(t *testing.T) {
		for host, want := range map[string]string{"one.first": "HTTP/1.1", "two.second": "HTTP/1.1", "ranks.first": "HTTP/2.0"} {
			first.awaitResults(t, call{host: host + ".example"}, func(r callResult) string { return r.Origin.Protocol }, want)
		}
	})
	t.Run("InferencePoolHTTPRoutePortValidation", func(t *testing.T) {
		for _, name := range []string{"one", "same-port", "other-port"} {
			n.awaitAccepted(t, "first", "httproutes/"+name)
			first.await(t, get(name+".first", "/"), "one")
		}
	})
	t.Run("HTTPRouteInvalidInferencePoolRef", func(t *testing.T) {
		n.awaitConditions(t, "httproutes/absent", "first: Accepted=True Accepted", "first: ResolvedRefs=False BackendNotFound")
		first.await(t, get("absent.first", "/"), "500")
	})
	t.Run("InferencePoolInvalidEPPService", func(t *testing.T) {
		n.awaitConditions(t, "httproutes/lost", "first: Accepted=True Accepted")
		n.awaitConditions(t, "inferencepools/lost", "first: ResolvedRefs=False InvalidExtensionRef")
		first.await(t, get("lost.first", "/"), "500")
	})
	t.Run("InferencePoolMissingEPPRef", func(t *testing.T) {
		n.awaitAccepted(t, "first", "httproutes/bare", "inferencepools/bare")
		first.await(t, call{host: "bare.first.example"}, "one")
	})
	t.Run("InferencePoolResolvedRefsCondition", func(t *testing.T) {
		awaitParents := func(want ...string) {
			eventually(t, func() error {
				status, _, err := n.status(t, "inferencepools/ranks")
				var got []string
				for _, parent := range status.Parents {
					got = append(got, parent.ParentRef.Name)
				}
				slices.Sort(got)
				return wanting(err == nil && slices.Equal(got, want), "the pool has the parents %v, want %v: %v", got, want, err)
			})
			for _, parent := range want {
				n.awaitAccepted(t, parent, "inferencepools/ranks")
			}
		}
		awaitParents("first", "second")
		n.kubectl(t, "delete", "httproute/ranks")
		awaitParents("second")
		first.await(t, get("ranks.first", "/"), "404")
		second.await(t, get("ranks-too.second", "/"), "ranks")
		n.kubectl(t, "delete", "httproute/ranks-too")
		awaitParents()
		second.await(t, get("ranks-too.second", "/"), "404")
	})
	t.Run("EppUnAvailableFailOpen", func(t *testing.T) {
		second.awaitResults(t, steered("two.second", two[0]), byAddress, two[0])
		for _, pool := range []string{"one", "two"} {
			n.awaitPods(t, "app="+pool+"-picker", 1)[0].crash()
		}
		second.awaitResults(t, steered("two.second", two[0]), byAddress, two...)
		if got := first.await(t, steered("one.first", one[0]), "503"); !strings.Contains(got.body, "picker_unavailable") {
			t.Errorf("a pool that fails closed got %s", got.body)
		}
		chosen := call{host: "two.second.example", header: []string{"X-Gateway-Destination-Endpoint", two[0]}}
		second.awaitResults(t, chosen, byAddress, two...)
	})
	t.Run("without our own picker, Envoy keeps to the pool and to the API", func(t *testing.T) {
		proxy := infra.awaitPods(t, proxyPods, 1)[0]
		proxy.crash()
		eventually(t, func() error { return wanting(!proxy.ready.Load(), "the proxy is still ready") })
		must(t, proxy.report(true)) // as it is until a real kubelet's probes have failed
		first.awaitResults(t, call{host: "bare.first.example", header: []string{"X-Gateway-Destination-Endpoint", two[0]}}, byAddress, one...)
		first.await(t, call{host: "bare.first.example", path: "/v1/load_lora_adapter"}, "404")
	})
}
