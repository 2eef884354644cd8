package plan

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	inference "sigs.k8s.io/gateway-api-inference-extension/api/v1"
	gw "sigs.k8s.io/gateway-api/apis/v1"
)

// A status is what this gateway has to say about one object.
type status interface {
	// merge returns the object as it is, and a shallow copy as it should be.
	merge(now time.Time) (present, wanted Object)
}

// Updates returns the objects whose status is not what it should be, each with the right one.
func (p *Plan) Updates(now time.Time) (updates []Object) {
	for _, s := range p.statuses {
		if present, wanted := s.merge(now); !reflect.DeepEqual(present, wanted) {
			updates = append(updates, wanted)
		}
	}
	return updates
}

type classStatus struct {
	class      *gw.GatewayClass
	conditions conditions
}

func (s classStatus) merge(now time.Time) (present, wanted Object) {
	class := *s.class
	class.Status.Conditions = mergeConditions(class.Status.Conditions, s.conditions, class.Generation, now)
	return s.class, &class
}

type gatewayStatus struct {
	gateway    *gw.Gateway
	conditions conditions
	addresses  []gw.GatewayStatusAddress
	listeners  []gw.ListenerStatus
}

func (s gatewayStatus) merge(now time.Time) (present, wanted Object) {
	g := *s.gateway
	g.Status.Conditions = mergeConditions(g.Status.Conditions, s.conditions, g.Generation, now)
	g.Status.Addresses, g.Status.Listeners = s.addresses, slices.Clone(s.listeners)
	before := map[gw.SectionName]conditions{}
	for _, l := range s.gateway.Status.Listeners {
		before[l.Name] = l.Conditions
	}
	for i, l := range s.listeners {
		g.Status.Listeners[i].Conditions = mergeConditions(before[l.Name], l.Conditions, g.Generation, now)
	}
	return s.gateway, &g
}

type routeStatus struct {
	route      *gw.HTTPRoute
	controller gw.GatewayController
	parents    []gw.RouteParentStatus
}

func (s routeStatus) merge(now time.Time) (present, wanted Object) {
	route := *s.route
	route.Status.Parents = mergeParents(route.Status.Parents, s.parents,
		func(p gw.RouteParentStatus) bool { return p.ControllerName == s.controller },
		func(p, q gw.RouteParentStatus) bool { return reflect.DeepEqual(p.ParentRef, q.ParentRef) },
		func(before, p gw.RouteParentStatus) gw.RouteParentStatus {
			p.Conditions = mergeConditions(before.Conditions, p.Conditions, route.Generation, now)
			return p
		})
	return s.route, &route
}

type poolStatus struct {
	pool       *inference.InferencePool
	controller inference.ControllerName
	gateways   map[Name]*gateway
	parents    []inference.ParentStatus
}

func (s poolStatus) merge(now time.Time) (present, wanted Object) {
	pool := *s.pool
	gatewayOf := func(p inference.ParentStatus) Name {
		return Name{Namespace: cmp.Or(string(p.ParentRef.Namespace), pool.Namespace), Name: string(p.ParentRef.Name)}
	}
	// The first releases of the CRD drop controllerName, so an entry without one is ours if its Gateway is.
	pool.Status.Parents = mergeParents(pool.Status.Parents, s.parents,
		func(p inference.ParentStatus) bool {
			return p.ControllerName == s.controller || p.ControllerName == "" && p.ParentRef.Kind == gatewayKind && s.gateways[gatewayOf(p)] != nil
		},
		func(p, q inference.ParentStatus) bool { return gatewayOf(p) == gatewayOf(q) },
		func(before, p inference.ParentStatus) inference.ParentStatus {
			if before.ParentRef.Name != "" {
				p.ControllerName = before.ControllerName
			}
			p.Conditions = mergeConditions(before.Conditions, p.Conditions, pool.Generation, now)
			return p
		})
	return s.pool, &pool
}

// mergeParents keeps other controllers' entries and the order of all, and adds ours while there is room.
func mergeParents[P any](present, wanted []P, ours func(P) bool, same func(P, P) bool, merge func(before, wanted P) P) []P {
	const most = 32
	if len(wanted) == 0 && !slices.ContainsFunc(present, ours) {
		return present
	}
	merged := []P{} // An HTTPRoute's may be empty, but not null.
	wanted = slices.Clone(wanted)
	for _, before := range present {
		if !ours(before) {
			merged = append(merged, before)
		} else if i := slices.IndexFunc(wanted, func(p P) bool { return same(before, p) }); i >= 0 {
			merged, wanted = append(merged, merge(before, wanted[i])), slices.Delete(wanted, i, i+1)
		}
	}
	for _, p := range wanted {
		merged = append(merged, merge(*new(P), p))
	}
	return merged[:min(len(merged), most)]
}
