//go:build interop

package interop

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
)

func httpRoute(name, gateway, host string, rules ...string) string {
	return fmt.Sprintf("apiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {name: %s}\n"+
		"spec: {parentRefs: [{name: %s}], hostnames: [%q], rules: [%s]}", name, gateway, host, strings.Join(rules, ", "))
}

// poolRef and serviceRef take further fields, such as "weight: 3".
func poolRef(name, fields string) string {
	return fmt.Sprintf("{group: inference.networking.k8s.io, kind: InferencePool, name: %s, %s}", name, fields)
}

func serviceRef(name, fields string) string {
	return fmt.Sprintf("{name: %s, port: 80, %s}", name, fields)
}

func ruleTo(backends ...string) string { return ruleFor("{}", backends...) }

func ruleFor(match string, backends ...string) string {
	return fmt.Sprintf("{matches: [%s], backendRefs: [%s]}", match, strings.Join(backends, ", "))
}

// applyCertificate makes a Secret for NAME.secure.example, and returns settings that trust only that certificate.
func (n namespace) applyCertificate(t *testing.T, name string) *tls.Config {
	host := name + ".secure.example"
	certificate, key := selfSigned(t, host)
	n.apply(t, fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\ntype: kubernetes.io/tls\nstringData: {tls.crt: %q, tls.key: %q}", name, certificate, key))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	return &tls.Config{RootCAs: roots, ServerName: host}
}

const addHeader = "filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: a, value: b}]}}]"

// testRoutes has the same expectations of both data planes, but for a pool with another picker.
func testRoutes(t *testing.T, c *cluster, plane string) {
	far := c.newNamespace(t, "far-"+plane)
	far.apply(t, engines("far", 1, 8000))
	// A probe may take as long as the interval, which is beyond the tests' patience.
	n := c.install(t, "routes-"+plane, "gateway.dataPlane="+plane, "watch={"+far.name+"}", "config.health.interval=5m", aliceAlone,
		"gateway.secretNamespaces={routes-"+plane+","+far.name+"}")
	one, two, farTLS := n.applyCertificate(t, "one"), n.applyCertificate(t, "two"), far.applyCertificate(t, "far")
	red, green, blue := poolRef("red", ""), poolRef("green", ""), serviceRef("blue", "")
	fixed := manifest(t, "testdata/kube-routes.yaml", "CLASS", n.name, "FAR", far.name)
	n.apply(t, fixed,
		engines("red", 1, 8000), engines("green", 1, 8000), engines("blue", 1, 8000), engines("empty", 0, 8000),
		httpRoute("exact", "front", "a.hosts.example", ruleTo(red)),
		httpRoute("wild", "front", "*.hosts.example", ruleTo(green)),
		httpRoute("matches", "front", "matches.example",
			ruleFor("{path: {value: /v1}}", red),
			ruleFor("{path: {value: /v1/chat}}", green),
			ruleFor("{path: {type: Exact, value: /v1/chat}}", blue),
			ruleFor("{path: {value: /v1/chat}, headers: [{name: X-Team, value: a}]}", red),
			ruleFor("{path: {value: /v1/chat}, headers: [{name: X-Team, value: a}, {name: X-Tier, value: b}]}", blue),
			ruleFor("{path: {value: /docs}, method: GET}", blue),
			ruleFor("{path: {value: /docs/nowhere}, method: GET}"),
			ruleFor("{path: {value: /docs/weightless}, method: GET}", serviceRef("blue", "weight: 0")),
			ruleFor("{path: {value: /empty}}", serviceRef("empty", ""))),
		httpRoute("weights", "front", "weights.example",
			ruleTo(poolRef("red", "weight: 2"), poolRef("green", "weight: 0"), serviceRef("blue", "weight: 1"), serviceRef("absent", "weight: 1"))),
		httpRoute("far", "front", "far.example", ruleTo(serviceRef("far", "namespace: "+far.name))),
		httpRoute("far-tls", "front", "far.secure.example", ruleTo(blue)),
		httpRoute("one", "front", "one.secure.example", ruleTo(red)),
		httpRoute("two", "front", "two.secure.example", ruleTo(blue)),
		httpRoute("partly", "front", "partly.example", ruleTo(blue), "{matches: [{path: {value: /filtered}}], backendRefs: ["+blue+"], "+addHeader+"}"),
		httpRoute("brief", "front", "brief.example", "{backendRefs: ["+red+"], timeouts: {request: 1s, backendRequest: 0s}}"),
		httpRoute("wholly", "front", "wholly.example", "{backendRefs: ["+blue+"], "+addHeader+"}"),
		httpRoute("foreign", "front", "foreign.example", ruleTo(poolRef("foreign", ""))))
	address := n.awaitGateway(t, "front")
	front, secure := c.entrance(address, 80), c.entrance(address, 443)

	t.Run("hosts, paths, headers and methods", func(t *testing.T) {
		n.awaitAccepted(t, "front", "httproutes/exact", "httproutes/wild", "httproutes/matches", "inferencepools/red", "inferencepools/green")
		const host = "matches.example"
		for _, test := range []struct {
			call
			want string
		}{
			{call{host: "a.hosts.example"}, "red"},
			{call{host: "A.Hosts.example:80"}, "red"},
			{call{host: "b.c.hosts.example"}, "green"},
			{call{host: "hosts.example"}, "404"},
			{call{host: host}, "green"},
			{call{host: host, path: "/v1/chat/completions?a=b"}, "green"},
			{call{host: host, path: "/v1/chat"}, "blue"},
			{call{host: host, path: "/v1/chatter"}, "404"},
			{call{host: host, header: []string{"x-team", "a"}}, "red"},
			{call{host: host, header: []string{"x-team", "A"}}, "green"},
			{call{host: host, header: []string{"x-team", "a", "x-tier", "b"}}, "blue"},
			{call{host: host, path: "/docs/page", method: http.MethodGet}, "blue"},
			{call{host: host, path: "/docsy", method: http.MethodGet}, "404"},
			{call{host: host, path: "/docs/page"}, "404"},
			{call{host: host, path: "/docs/../v1", method: http.MethodGet}, "400"},
			{call{host: host, path: "/docs/nowhere", method: http.MethodGet}, "500"},
			{call{host: host, path: "/docs/weightless", method: http.MethodGet}, "500"},
			{call{host: host, path: "/empty"}, "503"},
			{call{host: "a.hosts.example", path: "/v1/models", method: http.MethodGet}, "200"},
			{call{host: "a.hosts.example", path: "/metrics", method: http.MethodGet}, "404"},
			{call{host: "partly.example", path: "/readyz", method: http.MethodGet}, "blue"},
		} {
			front.await(t, test.call, test.want)
		}
	})
	t.Run("a timeout cuts a stream", func(t *testing.T) {
		front.await(t, call{host: "brief.example"}, "red")
		if got := front.do(call{host: "brief.example", stream: true}); got.err == nil || os.IsTimeout(got.err) {
			t.Errorf("a stream that never ends gave %q, %v", got.body, got.err)
		}
	})
	t.Run("a client cannot choose the pod", func(t *testing.T) {
		elsewhere := []string{"X-Gateway-Destination-Endpoint", n.awaitPods(t, "app=green", 1)[0].address("8000")}
		front.await(t, call{host: "a.hosts.example", header: elsewhere}, "red")
		front.await(t, call{host: "matches.example", path: "/v1/chat", header: elsewhere}, "blue")
	})
	t.Run("a pool needs a tenant's key, and a Service does not", func(t *testing.T) {
		front.await(t, call{host: "a.hosts.example", header: noKey}, "401")
		front.await(t, call{host: "partly.example", header: noKey}, "blue")
	})
	t.Run("weights", func(t *testing.T) {
		n.awaitConditions(t, "httproutes/weights", "front: Accepted=True", "front: ResolvedRefs=False BackendNotFound")
		front.expectShares(t, call{host: "weights.example"}, map[string]float64{"red": 0.5, "blue": 0.25, "500": 0.25})
	})
	t.Run("a grant for a Service and a Secret is given and withdrawn", func(t *testing.T) {
		expect := func(condition, result string) {
			n.awaitConditions(t, "httproutes/far", "front: ResolvedRefs="+condition)
			n.awaitConditions(t, "gateways/front", "far: ResolvedRefs="+condition)
			front.await(t, call{host: "far.example"}, result)
			eventually(t, func() error {
				got := secure.do(call{host: farTLS.ServerName, tls: farTLS})
				return wanting(condition == "True" && got.String() == "blue" || condition != "True" && got.err != nil, "HTTPS got %s", got)
			})
		}
		expect("False RefNotPermitted", "500")
		far.apply(t, "apiVersion: gateway.networking.k8s.io/v1beta1\nkind: ReferenceGrant\nmetadata: {name: grant}\n"+
			fmt.Sprintf(`spec: {from: [{%[1]s, kind: HTTPRoute}, {%[1]s, kind: Gateway}], to: [{group: "", kind: Service}, {group: "", kind: Secret}]}`,
				"group: gateway.networking.k8s.io, namespace: "+n.name))
		expect("True", "far")
		far.kubectl(t, "delete", "referencegrant/grant")
		expect("False RefNotPermitted", "500")
	})
	t.Run("HTTPS goes by the server name, and takes up a new certificate", func(t *testing.T) {
		secure.await(t, call{host: one.ServerName, tls: one}, "red")
		secure.await(t, call{host: two.ServerName, tls: two}, "blue")
		secure.await(t, call{host: two.ServerName, tls: one}, "421")
		_, finish := secure.holdStream(t, call{host: one.ServerName, tls: one}, n.awaitPods(t, "app=red", 1))
		secure.await(t, call{host: one.ServerName, tls: n.applyCertificate(t, "one")}, "red")
		finish()
	})
	t.Run("what is not supported is reported", func(t *testing.T) {
		n.awaitConditions(t, "httproutes/partly", "front: Accepted=True", "front: PartiallyInvalid=True UnsupportedValue")
		n.awaitConditions(t, "httproutes/wholly", "front: Accepted=False UnsupportedValue")
		n.awaitConditions(t, "gateways/faulty", "closed: Accepted=False PortUnavailable", "tcp: Accepted=False UnsupportedProtocol",
			"keyless: ResolvedRefs=False InvalidCertificateRef")
		front.await(t, call{host: "partly.example"}, "blue")
		front.await(t, call{host: "partly.example", path: "/filtered"}, "500")
	})
	t.Run("only Envoy serves a pool with another picker", func(t *testing.T) {
		condition, result := "True", "green"
		if plane == "proxy" {
			condition, result = "False NotSupportedByParent", "500"
		}
		n.awaitConditions(t, "inferencepools/foreign", "front: Accepted="+condition)
		front.await(t, call{host: "foreign.example"}, result)
	})
	t.Run("a deleted Gateway's ports close, and its streams finish", func(t *testing.T) {
		_, finish := front.holdStream(t, call{host: "a.hosts.example"}, n.awaitPods(t, "app=red", 1))
		n.kubectl(t, "delete", "gateway/front")
		eventually(t, func() error { return wanting(front.do(call{}).err != nil, "the port is still open") })
		finish()
		n.apply(t, fixed)
		front.await(t, call{host: "a.hosts.example"}, "red")
	})
	t.Run("an unready pod is taken out while a new one is probed", func(t *testing.T) {
		n.apply(t, engines(muteApp, 1, 8000), inferencePool(muteApp, muteApp, "", 8000), httpRoute(muteApp, "front", "mute.example", ruleTo(poolRef(muteApp, ""))))
		mute := n.awaitPods(t, "app="+muteApp, 1)[0].engine()
		eventually(t, func() error { return wanting(mute.open.Load() > 0, "the new pod has not been probed") })
		for app, host := range map[string]string{"red": "a.hosts.example", "blue": "partly.example"} {
			must(t, n.awaitPods(t, "app="+app, 1)[0].report(false))
			front.await(t, call{host: host}, "503")
		}
	})
}
