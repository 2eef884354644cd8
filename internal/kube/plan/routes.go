package plan

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	inference "sigs.k8s.io/gateway-api-inference-extension/api/v1"
	gw "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/headway-gateway/headway/internal/routes"
)

type route struct {
	*gw.HTTPRoute
	rules []rule
	// refused is set if no rule is supported, and partly if only some are.
	refused, partly, unresolved *fault
	// listeners has those that it is attached to, and entries is its part of the table.
	listeners map[*listener]bool
	entries   []routes.Rule
}

func (b *builder) readRoute(object *gw.HTTPRoute) {
	wanted := routeStatus{route: object, controller: gw.GatewayController(b.Gateway.ControllerName)}
	var r *route
	for _, ref := range object.Spec.ParentRefs {
		g := b.ours[referent(object.Namespace, ref.Namespace, ref.Name)]
		if g == nil || or(ref.Group, gw.GroupName) != gw.GroupName || or(ref.Kind, gatewayKind) != gatewayKind ||
			slices.ContainsFunc(wanted.parents, func(p gw.RouteParentStatus) bool { return reflect.DeepEqual(p.ParentRef, ref) }) {
			continue
		}
		if r == nil {
			r = b.readRules(object)
		}
		refused := cmp.Or(b.attach(r, g, ref), r.refused)
		parent := gw.RouteParentStatus{ParentRef: ref, ControllerName: wanted.controller, Conditions: conditions{
			positive(gw.RouteConditionAccepted, refused), positive(gw.RouteConditionResolvedRefs, r.unresolved),
		}}
		if refused == nil && r.partly != nil {
			parent.Conditions = append(parent.Conditions, negative(gw.RouteConditionPartiallyInvalid, r.partly))
		}
		wanted.parents = append(wanted.parents, parent)
		b.adoptPools(r, NameOf(g), refused == nil)
	}
	b.plan.statuses = append(b.plan.statuses, wanted)
	if r == nil || len(r.listeners) == 0 {
		return
	}
	for _, rule := range r.rules {
		backends := b.backends(rule)
		for _, match := range rule.matches {
			match.Backends = backends
			r.entries = append(r.entries, match)
		}
	}
}

func (b *builder) readRules(object *gw.HTTPRoute) *route {
	r, specs := &route{HTTPRoute: object}, object.Spec.Rules
	if len(specs) == 0 {
		specs = []gw.HTTPRouteRule{{}}
	}
	var dropped []string
	for i, spec := range specs {
		rule := b.readRule(object, spec)
		r.rules = append(r.rules, rule)
		if rule.unsupported != "" {
			dropped = append(dropped, fmt.Sprintf("spec.rules[%d]: %s", i, rule.unsupported))
		}
		for _, t := range rule.targets {
			r.unresolved = cmp.Or(r.unresolved, t.fault)
		}
	}
	if len(dropped) == len(specs) {
		r.refused = faultf(gw.RouteReasonUnsupportedValue, "%s", strings.Join(dropped, "; "))
	} else if len(dropped) > 0 {
		// The specification fixes the first two words.
		r.partly = faultf(gw.RouteReasonUnsupportedValue, "Dropped Rule %s", strings.Join(dropped, "; "))
	}
	return r
}

// attach joins a route to the listeners that a parentRef selects, or says why there is none.
func (b *builder) attach(r *route, g *gateway, ref gw.ParentReference) *fault {
	var selected, allowed, joined bool
	for _, l := range g.listeners {
		if or(ref.SectionName, l.Name) != l.Name || or(ref.Port, l.Port) != l.Port {
			continue
		}
		if selected = true; b.allows(l, r.Namespace) {
			allowed, joined = true, r.join(l) || joined
		}
	}
	switch {
	case !selected:
		return faultf(gw.RouteReasonNoMatchingParent, "Gateway %s has no listener with that sectionName and port", NameOf(g))
	case !allowed:
		return faultf(gw.RouteReasonNotAllowedByListeners, "No listener that the parentRef selects in Gateway %s allows HTTPRoutes of namespace %s", NameOf(g), r.Namespace)
	case !joined:
		return faultf(gw.RouteReasonNoMatchingListenerHostname, "No listener that the parentRef selects in Gateway %s shares a hostname with the route", NameOf(g))
	}
	return nil
}

func (r *route) join(l *listener) bool {
	if r.listeners[l] {
		return true
	}
	hostnames := r.Spec.Hostnames
	if len(hostnames) == 0 {
		hostnames = []gw.Hostname{""}
	}
	for _, hostname := range hostnames {
		if name, shared := intersect(l.hostname, string(hostname)); shared {
			add(&l.attached, name, r)
			put(&r.listeners, l, true)
		}
	}
	if r.listeners[l] && r.refused == nil {
		l.accepted++
	}
	return r.listeners[l]
}

// intersect returns the narrower of two patterns, if the other covers it.
func intersect(a, b string) (string, bool) {
	if routes.Covers(a, b) {
		return b, true
	}
	return a, routes.Covers(b, a)
}

func (b *builder) adoptPools(r *route, gateway Name, routeAccepted bool) {
	for _, rule := range r.rules {
		accepted := routeAccepted && rule.unsupported == ""
		for _, t := range rule.targets {
			if t.pool == nil {
				continue
			}
			name := NameOf(t.pool)
			parents := b.poolParents[name]
			put(&parents, gateway, parents[gateway] || accepted)
			put(&b.poolParents, name, parents)
			// Even at weight zero, so that its replicas are known by the time traffic is shifted to it.
			if accepted && t.fault == nil && b.picksFor(t.pool) {
				b.addPool(name.String(), t.pool)
			}
		}
	}
}

func (b *builder) reportPool(pool *inference.InferencePool) {
	wanted := poolStatus{pool: pool, controller: inference.ControllerName(b.Gateway.ControllerName), gateways: b.ours}
	parents := b.poolParents[NameOf(pool)]
	for _, name := range slices.SortedFunc(maps.Keys(parents), func(x, y Name) int { return strings.Compare(x.String(), y.String()) }) {
		refused := b.unsupportedPool(pool)
		if refused == nil && !parents[name] {
			refused = faultf(inference.InferencePoolReasonHTTPRouteNotAccepted, "The Gateway has accepted no HTTPRoute rule that names this pool")
		}
		_, unresolved := b.pickerOf(pool)
		wanted.parents = append(wanted.parents, inference.ParentStatus{
			ControllerName: wanted.controller,
			ParentRef:      inference.ParentReference{Group: new(inference.Group(gw.GroupName)), Kind: gatewayKind, Namespace: inference.Namespace(name.Namespace), Name: inference.ObjectName(name.Name)},
			Conditions:     conditions{positive(inference.InferencePoolConditionAccepted, refused), positive(inference.InferencePoolConditionResolvedRefs, unresolved)},
		})
	}
	b.plan.statuses = append(b.plan.statuses, wanted)
}
