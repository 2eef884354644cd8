// Package routes is what a cluster's objects say about routing, as plain values. The own proxy and
// Envoy's configuration both read it, so they agree.
package routes

import (
	"crypto/tls"
	"net/netip"
	"time"
)

// A Table never changes; a new one replaces it. Its lists are sorted, so equal states give equal tables.
type Table struct {
	// Pools are those whose replicas this gateway picks.
	Pools []Pool
	// Services are the groups of plain endpoints that backends name.
	Services map[string]Service
	// Ports hold the listeners of all Gateways.
	Ports []Port
}

// A Pool is a group of pods. An InferencePool is named namespace/name, and a pool of the file as it is there.
type Pool struct {
	Name string
	// Source is its InferencePool's namespace/name, if it has one.
	Source  string
	Members []Member
	// Objectives maps the names that an objective header may carry to priorities.
	Objectives map[string]int
	// RefusedFrom is set if an admitter holds all its pods. From then on, no request should wait for one.
	RefusedFrom time.Time
}

// A Member is one port of a pod that has an address and has not ended.
type Member struct {
	Address netip.AddrPort
	// Pod is namespace/name.
	Pod string
	// A member gets new requests only while it is Ready and not Terminating. A pod that is drained in order to be
	// removed counts as Terminating.
	Ready, Terminating bool
	// Role is "prefill" or "decode" if its pod is labelled so.
	Role string
}

// A Service is a port of a Kubernetes Service, or the pods of a pool that has another picker.
type Service struct {
	// Endpoints are those that are ready.
	Endpoints []netip.AddrPort
	// HTTP2 and TLS are only for Envoy. TLS is for pickers, whose certificates are not checked.
	HTTP2, TLS bool
}

// A Port is where one or more listeners take requests.
type Port struct {
	// Number is the one to listen on, which behind a Service is not the one that the Gateway names.
	Number int
	// Secure ports speak only TLS, and the others only cleartext.
	Secure bool
	// Listeners and Hosts are in the order of CompareHosts. Each listener's hostname is among the Hosts.
	Listeners []Listener
	Hosts     []Host
}

// A Listener takes the requests for its Hostname, which is a pattern as for Covers.
type Listener struct {
	Hostname     string
	Certificates []Certificate
}

// A Certificate is a chain and its key, both parsed and as PEM.
type Certificate struct {
	// Name is its Secret's, as namespace/name.
	Name       string
	Chain, Key []byte
	Parsed     *tls.Certificate
}

// A Host has every rule that applies to the names which it covers and no earlier host does.
type Host struct {
	Name string
	// Listener is the Hostname of the listener that it belongs to.
	Listener string
	// Rules are in order of precedence.
	Rules []Rule
}

// A Rule is one match of an HTTPRoute's rule.
type Rule struct {
	// Route is the HTTPRoute's namespace/name.
	Route string
	// Path is matched whole if Exact is set, and else by whole segments. Only "/" ends in a slash, unless it is exact.
	Path  string
	Exact bool
	// Method may be empty.
	Method  string
	Headers []Header
	// Timeout, unless it is zero, bounds the whole request.
	Timeout time.Duration
	// Backends all have a weight above zero, and there is at least one.
	Backends []Backend
}

// A Header must be present with that value. Its Name is in lower case.
type Header struct{ Name, Value string }

// A Backend is a pool, a service, or neither: then its share of requests gets status 500.
type Backend struct {
	Weight int
	// Pool names one of the table's Pools, and Service one of its Services.
	Pool, Service string
	// Picker, if set, names the service that chooses among the endpoints of Service. Only Envoy can ask it.
	Picker string
	// FailOpen lets Envoy choose while the picker, ours or another, is down.
	FailOpen bool
}
