package xds

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	extproc "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	previous "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	matcher "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	envoytype "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headway-gateway/headway/internal/envoy/picker"
	"github.com/headway-gateway/headway/internal/openai"
	ownproxy "github.com/headway-gateway/headway/internal/proxy"
	"github.com/headway-gateway/headway/internal/routes"
)

const dotSegment = `(?i).*(/|\\|%2f|%5c)(\.|%2e){1,2}((/|\\|%2f|%5c).*)?`

var errNotInAPI = openai.Errorf(http.StatusNotFound, "unknown_route", "The gateway has no such route. Its API is under /v1.")

func (b *builder) addRoutes(name string, hosts []*route.VirtualHost) {
	for _, host := range hosts {
		host.RequestBodyBufferLimit, host.IncludeAttemptCountInResponse = wrapperspb.UInt64(uint64(b.Config.Limits.Body)), true
	}
	b.add(&route.RouteConfiguration{Name: name, VirtualHosts: hosts, IgnorePortInHostMatching: true})
}

// virtualHosts are those of a port. Over TLS, a connection reaches only those of its own listener.
func (b *builder) virtualHosts(hosts []routes.Host, own *routes.Listener) (all []*route.VirtualHost) {
	anything := routes.Rule{Path: "/"}
	for _, host := range hosts {
		v := &route.VirtualHost{Name: cmp.Or(host.Name, "*"), Domains: []string{cmp.Or(host.Name, "*")}}
		if all = append(all, v); own != nil && own.Hostname != host.Listener {
			v.Routes = append(v.Routes, refusal(matchOf(anything), ownproxy.ErrMisdirected))
			continue
		}
		dotted := &route.RouteMatch{PathSpecifier: &route.RouteMatch_SafeRegex{SafeRegex: &matcher.RegexMatcher{Regex: dotSegment}}}
		v.Routes = append(v.Routes, refusal(dotted, ownproxy.ErrDotSegment))
		for _, rule := range host.Rules {
			v.Routes = append(v.Routes, b.routesFor(rule)...)
		}
		v.Routes = append(v.Routes, refusal(matchOf(anything), ownproxy.ErrNoRoute))
	}
	if !slices.ContainsFunc(hosts, func(h routes.Host) bool { return h.Name == "" }) {
		all = append(all, &route.VirtualHost{Name: "*", Domains: []string{"*"}, Routes: []*route.Route{refusal(matchOf(anything), ownproxy.ErrNoRoute)}})
	}
	return all
}

// routesFor gives each backend routes of its own, since they differ in their pickers. A request has one random
// number for all its matches, so their fractions are cumulative.
func (b *builder) routesFor(rule routes.Rule) (all []*route.Route) {
	total, sum := 0, 0
	for _, backend := range rule.Backends {
		total += backend.Weight
	}
	for _, backend := range rule.Backends {
		sum += backend.Weight
		match := func() *route.RouteMatch {
			m := matchOf(rule)
			if sum < total {
				m.RuntimeFraction = &core.RuntimeFractionalPercent{DefaultValue: &envoytype.FractionalPercent{
					Numerator: uint32(1e6 * sum / total), Denominator: envoytype.FractionalPercent_MILLION,
				}}
			}
			return m
		}
		switch {
		case backend.Pool != "":
			// Only the picker can judge a web page's origin.
			fromPage, guarded := match(), backend
			fromPage.Headers, guarded.FailOpen = append(fromPage.Headers, &route.HeaderMatcher{Name: "origin"}), false
			all = append(all, b.toPool(fromPage, guarded), b.toPool(match(), backend), b.toPickerAlone(match(), backend))
		case backend.Service != "":
			all = append(all, b.toService(match(), backend))
		default:
			all = append(all, refusal(match(), ownproxy.ErrBadBackend))
		}
	}
	for _, r := range all {
		if forwards := r.GetRoute(); forwards != nil {
			forwards.Timeout = durationpb.New(rule.Timeout)
		}
	}
	return all
}

func matchOf(rule routes.Rule) *route.RouteMatch {
	m := &route.RouteMatch{PathSpecifier: &route.RouteMatch_PathSeparatedPrefix{PathSeparatedPrefix: rule.Path}}
	if rule.Exact {
		m.PathSpecifier = &route.RouteMatch_Path{Path: rule.Path}
	} else if rule.Path == "/" {
		m.PathSpecifier = &route.RouteMatch_Prefix{Prefix: "/"}
	}
	if rule.Method != "" {
		m.Headers = append(m.Headers, headerIs(":method", exactly(rule.Method)))
	}
	for _, h := range rule.Headers {
		name := h.Name
		if name == "host" {
			name = ":authority"
		}
		m.Headers = append(m.Headers, headerIs(name, exactly(h.Value)))
	}
	return m
}

func headerIs(name string, value *matcher.StringMatcher) *route.HeaderMatcher {
	return &route.HeaderMatcher{Name: name, HeaderMatchSpecifier: &route.HeaderMatcher_StringMatch{StringMatch: value}}
}

// toPool takes only the API's paths, so an engine's other routes stay out of reach while the picker is down.
func (b *builder) toPool(match *route.RouteMatch, backend routes.Backend) *route.Route {
	inAPI := &matcher.RegexMatcher{Regex: "(" + openai.PathPattern() + `|/v1/models)(\?.*)?`}
	match.Headers = append(match.Headers, headerIs(":path", &matcher.StringMatcher{MatchPattern: &matcher.StringMatcher_SafeRegex{SafeRegex: inAPI}}))
	r := b.forward(match, poolCluster(backend.Pool))
	r.GetRoute().HostRewriteSpecifier = &route.RouteAction_AutoHostRewrite{AutoHostRewrite: wrapperspb.Bool(true)}
	r.TypedPerFilterConfig = map[string]*anypb.Any{pickerFilter: b.ownPicker(backend), modelFilter: b.pack(&route.FilterConfig{Config: new(anypb.Any)})}
	return r
}

// toPickerAlone is for all other paths. The picker answers them, and they lead to no replica.
func (b *builder) toPickerAlone(match *route.RouteMatch, backend routes.Backend) *route.Route {
	r := refusal(match, errNotInAPI)
	r.TypedPerFilterConfig = map[string]*anypb.Any{pickerFilter: b.ownPicker(backend)}
	return r
}

func (b *builder) ownPicker(backend routes.Backend) *anypb.Any {
	return b.pickerOverrides(&extproc.ExtProcOverrides{
		GrpcInitialMetadata: append(credentials(b.Config.Envoy.Token), &core.HeaderValue{Key: picker.PoolKey, Value: backend.Pool}),
		FailureModeAllow:    wrapperspb.Bool(backend.FailOpen && len(b.Config.Tenants) == 0), // only the picker can check a key
	})
}

func (b *builder) toService(match *route.RouteMatch, backend routes.Backend) *route.Route {
	r := b.forward(match, serviceCluster(backend.Service))
	if backend.Picker != "" {
		const duplex = extproc.ProcessingMode_FULL_DUPLEX_STREAMED
		r.TypedPerFilterConfig = map[string]*anypb.Any{pickerFilter: b.pickerOverrides(&extproc.ExtProcOverrides{
			GrpcService: grpcTo(serviceCluster(backend.Picker)), ProcessingMode: modes(duplex, duplex), FailureModeAllow: wrapperspb.Bool(backend.FailOpen),
		})}
	}
	return r
}

func (b *builder) pickerOverrides(overrides *extproc.ExtProcOverrides) *anypb.Any {
	return b.pack(&extproc.ExtProcPerRoute{Override: &extproc.ExtProcPerRoute_Overrides{Overrides: overrides}})
}

// forward retries only what has not been sent. For each request, our picker may allow more.
func (b *builder) forward(match *route.RouteMatch, cluster string) *route.Route {
	t := b.Config.Timeouts
	return &route.Route{Match: match, Action: &route.Route_Route{Route: &route.RouteAction{
		ClusterSpecifier: &route.RouteAction_Cluster{Cluster: cluster},
		// The picker keeps the finer timeouts, and may wait for a pool and then for its fallback.
		IdleTimeout: durationpb.New(2*t.Queue + max(t.FirstToken, t.Response, t.TokenGap) + time.Minute),
		RetryPolicy: &route.RetryPolicy{
			RetryOn: "connect-failure,refused-stream,reset-before-request", NumRetries: wrapperspb.UInt32(picker.Retries),
			RetriableStatusCodes: []uint32{http.StatusInternalServerError, http.StatusServiceUnavailable},
			RetryBackOff:         &route.RetryPolicy_RetryBackOff{BaseInterval: durationpb.New(time.Millisecond)},
			RetryHostPredicate: []*route.RetryPolicy_RetryHostPredicate{{
				Name:       "envoy.retry_host_predicates.previous_hosts",
				ConfigType: &route.RetryPolicy_RetryHostPredicate_TypedConfig{TypedConfig: b.pack(new(previous.PreviousHostsPredicate))},
			}},
			HostSelectionRetryMaxAttempts: 10,
		},
	}}}
}

func refusal(match *route.RouteMatch, e *openai.Error) *route.Route {
	return &route.Route{
		Match: match, ResponseHeadersToAdd: []*core.HeaderValueOption{setHeader("content-type", "application/json")},
		Action: &route.Route_DirectResponse{DirectResponse: &route.DirectResponseAction{Status: uint32(e.Status), Body: inline(e.Body())}},
	}
}
