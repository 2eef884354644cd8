package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	gw "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/headway-gateway/headway/internal/routes"
)

type rule struct {
	// matches lack their backends.
	matches []routes.Rule
	refs    []gw.HTTPBackendRef
	targets []target
	// unsupported says why its matches, if it has kept any, are answered with status 500.
	unsupported string
}

func (b *builder) readRule(route *gw.HTTPRoute, spec gw.HTTPRouteRule) rule {
	r := rule{refs: spec.BackendRefs}
	for _, ref := range spec.BackendRefs {
		r.targets = append(r.targets, b.resolve(route, ref.BackendObjectReference))
	}
	matches, badMatch, timeout := spec.Matches, "", timeoutOf(or(spec.Timeouts, gw.HTTPRouteTimeouts{}))
	if len(matches) == 0 {
		matches = []gw.HTTPRouteMatch{{}}
	}
	for _, spec := range matches {
		match, problem := readMatch(spec)
		if badMatch = cmp.Or(badMatch, problem); problem == "" {
			match.Route, match.Timeout = NameOf(route).String(), timeout
			r.matches = append(r.matches, match)
		}
	}
	// A filter may be a guard, so its requests must not fall to a broader rule.
	if setting := unsupportedSetting(spec); setting != "" && len(r.matches) > 0 {
		r.unsupported = setting + " is not supported, so its requests get status 500"
	} else if badMatch != "" {
		r.unsupported, r.matches = badMatch+" is not supported", nil
	}
	return r
}

// timeoutOf returns the shorter of those that are set. The API server has checked their form.
func timeoutOf(spec gw.HTTPRouteTimeouts) (shortest time.Duration) {
	for _, text := range []*gw.Duration{spec.Request, spec.BackendRequest} {
		if timeout, _ := time.ParseDuration(string(or(text, ""))); timeout > 0 && (shortest == 0 || timeout < shortest) {
			shortest = timeout
		}
	}
	return shortest
}

func unsupportedSetting(spec gw.HTTPRouteRule) string {
	filters := slices.Clone(spec.Filters)
	for _, ref := range spec.BackendRefs {
		filters = append(filters, ref.Filters...)
	}
	switch {
	case len(filters) > 0:
		return "the filter " + string(filters[0].Type)
	case spec.Retry != nil:
		return "the field retry"
	case spec.SessionPersistence != nil:
		return "the field sessionPersistence"
	}
	return ""
}

func readMatch(spec gw.HTTPRouteMatch) (match routes.Rule, unsupported string) {
	path := or(spec.Path, gw.HTTPPathMatch{})
	kind := or(path.Type, gw.PathMatchPathPrefix)
	match = routes.Rule{Path: or(path.Value, "/"), Exact: kind == gw.PathMatchExact, Method: string(or(spec.Method, ""))}
	switch {
	case !match.Exact && kind != gw.PathMatchPathPrefix:
		return match, "a path match of type " + string(kind)
	case !strings.HasPrefix(match.Path, "/") || strings.ContainsFunc(match.Path, func(r rune) bool { return r <= ' ' || r > '~' || r == '?' || r == '#' }):
		return match, fmt.Sprintf("the path %q", match.Path)
	case len(spec.QueryParams) > 0:
		return match, "a match on queryParams"
	case match.Method == string(gw.HTTPMethodConnect):
		return match, "the method CONNECT"
	case !match.Exact:
		match.Path = cmp.Or(strings.TrimRight(match.Path, "/"), "/")
	}
	for _, header := range spec.Headers {
		name, kind := strings.ToLower(string(header.Name)), or(header.Type, gw.HeaderMatchExact)
		switch {
		case slices.ContainsFunc(match.Headers, func(h routes.Header) bool { return h.Name == name }):
			continue // Only the first match on a name counts.
		case kind != gw.HeaderMatchExact:
			return match, "a header match of type " + string(kind)
		case name == "host":
			return match, "a match on the Host header, in place of hostnames,"
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(header.Value) || header.Value == "" || strings.Trim(header.Value, " \t") != header.Value:
			return match, fmt.Sprintf("a match on header %q with a control character, or with space around its value,", name)
		}
		match.Headers = append(match.Headers, routes.Header{Name: name, Value: header.Value})
	}
	return match, ""
}

// backends lists each one once, with the sum of its weights.
func (b *builder) backends(r rule) (all []routes.Backend) {
	places := map[routes.Backend]int{}
	for i, t := range r.targets {
		weight := int(or(r.refs[i].Weight, 1))
		if weight <= 0 || r.unsupported != "" {
			continue
		}
		backend := b.use(t)
		if _, found := places[backend]; !found {
			places[backend], all = len(all), append(all, backend)
		}
		all[places[backend]].Weight += weight
	}
	if len(all) == 0 {
		return []routes.Backend{{Weight: 1}}
	}
	return all
}
