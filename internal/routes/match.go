package routes

import (
	"cmp"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
)

// Covers reports whether a pattern takes in a name, or all that another pattern does. A pattern is a name in
// lower case, or "*." and what names end in, or empty for all.
func Covers(pattern, name string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == "" || pattern == name || wild && len(name) > len(suffix) && strings.HasSuffix(name, suffix)
}

// CompareHosts puts each pattern before all others that cover it.
func CompareHosts(a, b string) int {
	reach := func(pattern string) int {
		if pattern == "" || pattern[0] == '*' {
			return 1
		}
		return 0
	}
	return cmp.Or(reach(a)-reach(b), len(b)-len(a), strings.Compare(a, b))
}

// Pool returns the pool of that name, or nil.
func (t *Table) Pool(name string) *Pool {
	return find(t.Pools, func(p *Pool) bool { return p.Name == name })
}

// Port returns the port of that number, or nil.
func (t *Table) Port(number int) *Port {
	return find(t.Ports, func(p *Port) bool { return p.Number == number })
}

// Listener returns the one that takes a TLS connection for the server name, or nil.
func (p *Port) Listener(serverName string) *Listener {
	serverName = strings.ToLower(serverName)
	return find(p.Listeners, func(l *Listener) bool { return Covers(l.Hostname, serverName) })
}

// Host returns the one for a request's Host header, or nil.
func (p *Port) Host(authority string) *Host {
	if name, _, err := net.SplitHostPort(authority); err == nil {
		authority = name
	}
	authority = strings.ToLower(authority)
	return find(p.Hosts, func(h *Host) bool { return Covers(h.Name, authority) })
}

// Rule returns the first that matches, or nil.
func (h *Host) Rule(method, path string, header func(name string) []byte) *Rule {
	return find(h.Rules, func(r *Rule) bool {
		return r.matchesPath(path) && (r.Method == "" || r.Method == method) &&
			!slices.ContainsFunc(r.Headers, func(wanted Header) bool { return string(header(wanted.Name)) != wanted.Value })
	})
}

func (r *Rule) matchesPath(path string) bool {
	rest, found := strings.CutPrefix(path, r.Path)
	return found && (rest == "" || !r.Exact && (r.Path == "/" || rest[0] == '/'))
}

// Draw chooses a backend by the weights.
func (r *Rule) Draw() (chosen Backend) {
	total := 0
	for _, backend := range r.Backends {
		if total += backend.Weight; rand.IntN(total) < backend.Weight {
			chosen = backend
		}
	}
	return chosen
}

func find[T any](list []T, matches func(*T) bool) *T {
	for i := range list {
		if matches(&list[i]) {
			return &list[i]
		}
	}
	return nil
}
