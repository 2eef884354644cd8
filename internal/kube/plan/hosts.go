package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/headway-gateway/headway/internal/routes"
)

func (b *builder) addPorts() {
	for _, number := range slices.Sorted(maps.Keys(b.ports)) {
		listeners := slices.DeleteFunc(slices.Clone(b.ports[number]), func(l *listener) bool { return l.invalid() != nil })
		if len(listeners) == 0 {
			continue
		}
		slices.SortFunc(listeners, func(x, y *listener) int { return routes.CompareHosts(x.hostname, y.hostname) })
		port := routes.Port{Number: number, Secure: listeners[0].secure}
		for _, l := range listeners {
			port.Listeners = append(port.Listeners, routes.Listener{Hostname: l.hostname, Certificates: l.certificates})
			port.Hosts = append(port.Hosts, l.host(l.hostname))
			for name := range l.attached {
				// A name belongs to the narrowest listener that covers it, and those were added before.
				if name != l.hostname && port.Listener(name).Hostname == l.hostname {
					port.Hosts = append(port.Hosts, l.host(name))
				}
			}
		}
		slices.SortFunc(port.Hosts, func(x, y routes.Host) int { return routes.CompareHosts(x.Name, y.Name) })
		b.plan.Table.Ports = append(b.plan.Table.Ports, port)
	}
}

// host lists the rules of the routes for a name, and then of those for each wider pattern.
func (l *listener) host(name string) routes.Host {
	host := routes.Host{Name: name, Listener: l.hostname}
	seen := map[*route]bool{}
	for pattern, more := name, true; more; pattern, more = wider(pattern), pattern != "" {
		start := len(host.Rules)
		for _, r := range l.attached[pattern] {
			if !seen[r] {
				seen[r], host.Rules = true, append(host.Rules, r.entries...)
			}
		}
		// Ties keep the order of age, name and place in the route.
		slices.SortStableFunc(host.Rules[start:], func(x, y routes.Rule) int {
			return cmp.Or(count(y.Exact)-count(x.Exact), len(y.Path)-len(x.Path), count(y.Method != "")-count(x.Method != ""), len(y.Headers)-len(x.Headers))
		})
	}
	return host
}

// wider returns the narrowest other pattern that covers this one.
func wider(pattern string) string {
	if _, domain, found := strings.Cut(strings.TrimPrefix(pattern, "*."), "."); found {
		return "*." + domain
	}
	return ""
}
