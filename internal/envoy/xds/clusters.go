package xds

import (
	"math"
	"net/netip"
	"slices"
	"time"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpoint "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	codec "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/upstream_codec/v3"
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	leastrequest "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
	override "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/override_host/v3"
	subset "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/subset/v3"
	upstreams "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	metadata "github.com/envoyproxy/go-control-plane/envoy/type/metadata/v3"
	envoytype "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headway-gateway/headway/internal/envoy/picker"
	"github.com/headway-gateway/headway/internal/fleet"
	"github.com/headway-gateway/headway/internal/routes"
)

const (
	// upstreamIdle is under the 5 s after which engines close a connection.
	upstreamIdle = 4 * time.Second
	// usualKey marks the endpoints that Envoy may choose by itself.
	usualKey = "usual"
)

func poolCluster(pool string) string       { return "pool:" + pool }
func serviceCluster(service string) string { return "service:" + service }

func (b *builder) addClusters() {
	b.addPool(picker.AllPools, b.Hosts)
	if len(b.Routes.Ports) == 0 {
		return
	}
	for _, pool := range b.Routes.Pools {
		b.addPool(pool.Name, slices.DeleteFunc(slices.Clone(b.Hosts), func(h fleet.Host) bool { return !slices.Contains(h.Pools, pool.Name) }))
	}
	for name, service := range b.Routes.Services {
		b.addService(name, service)
	}
}

func (b *builder) addPool(name string, hosts []fleet.Host) {
	c := b.discovered(poolCluster(name), b.byModel())
	options := httpOptions(false, nil)
	options.HttpFilters = []*manager.HttpFilter{b.keyFilter(), b.filter("envoy.filters.http.upstream_codec", new(codec.UpstreamCodec))}
	c.TypedExtensionProtocolOptions = b.protocol(options)

	var endpoints []*endpoint.LbEndpoint
	for _, h := range distinct(hosts) {
		e := replicaEndpoint(h, name == picker.AllPools)
		if h.Target.TLS != nil {
			e.Metadata.FilterMetadata["envoy.transport_socket_match"] = b.matchTLS(c, h.Target)
		}
		endpoints = append(endpoints, e)
	}
	b.add(c)
	b.add(assignment(c.GetName(), endpoints))
}

// distinct leaves one host for each address, which is all that Envoy knows of them. They are sorted, so one without a path wins.
func distinct(hosts []fleet.Host) (kept []fleet.Host) {
	at := map[netip.AddrPort]int{}
	for _, h := range hosts {
		if i, shared := at[h.Address]; shared {
			kept[i].Target.Key = "" // the picker gives each its own
		} else {
			at[h.Address], kept = len(kept), append(kept, h)
		}
	}
	return kept
}

// replicaEndpoint lists even a replica that takes no new requests: the picker may know better, or name it for its state.
func replicaEndpoint(h fleet.Host, sparesStandby bool) *endpoint.LbEndpoint {
	e := plainEndpoint(addressOf(h.Address))
	e.GetEndpoint().Hostname = h.Target.Host
	if !h.Serving {
		e.HealthStatus = core.HealthStatus_UNHEALTHY
	}
	e.Metadata = &core.Metadata{FilterMetadata: map[string]*structpb.Struct{}}
	if h.Target.Prefix != "" { // only the picker can add it
		return e
	}
	models := new(structpb.ListValue)
	for _, model := range h.Models {
		models.Values = append(models.Values, structpb.NewStringValue(model))
	}
	if !h.Standby || !sparesStandby {
		e.Metadata.FilterMetadata[picker.Namespace] = &structpb.Struct{Fields: map[string]*structpb.Value{
			picker.ModelKey: structpb.NewListValue(models), usualKey: structpb.NewBoolValue(true),
		}}
	}
	if h.Target.Key != "" {
		e.Metadata.FilterMetadata[keyNamespace] = keyMetadata(h.Target.Key)
	}
	return e
}

func (b *builder) addService(name string, service routes.Service) {
	c := b.discovered(serviceCluster(name), b.leastRequests())
	c.TypedExtensionProtocolOptions = b.protocol(httpOptions(service.HTTP2, nil))
	if service.TLS {
		c.TransportSocket = b.uncheckedTLS()
	}
	var endpoints []*endpoint.LbEndpoint
	for _, a := range service.Endpoints {
		endpoints = append(endpoints, plainEndpoint(addressOf(a)))
	}
	b.add(c)
	b.add(assignment(c.GetName(), endpoints))
}

// discovered returns a cluster that follows a picker's choice, or else the fallback. It reads the choice from
// metadata, which no client can set.
func (b *builder) discovered(name string, fallback *cluster.LoadBalancingPolicy) *cluster.Cluster {
	key := func(name string) *metadata.MetadataKey {
		return &metadata.MetadataKey{Key: picker.Namespace, Path: []*metadata.MetadataKey_PathSegment{{Segment: &metadata.MetadataKey_PathSegment_Key{Key: name}}}}
	}
	c := newCluster(name, cluster.Cluster_EDS, b.Config.Timeouts.Connect)
	c.EdsClusterConfig = &cluster.Cluster_EdsClusterConfig{EdsConfig: fromADS()}
	c.LoadBalancingPolicy = b.policy("override_host", &override.OverrideHost{
		OverrideHostSources: []*override.OverrideHost_OverrideHostSource{{Metadata: key(picker.DestinationKey)}},
		SelectedHostKey:     key(picker.ServedKey), FallbackPolicy: fallback,
	})
	return c
}

func newCluster(name string, kind cluster.Cluster_DiscoveryType, connectTimeout time.Duration) *cluster.Cluster {
	unlimited := wrapperspb.UInt32(math.MaxInt32) // the gateway's limits hold, and Envoy's default is 1024 streams
	return &cluster.Cluster{
		Name: name, ClusterDiscoveryType: &cluster.Cluster_Type{Type: kind}, ConnectTimeout: durationpb.New(connectTimeout),
		CommonLbConfig: &cluster.Cluster_CommonLbConfig{HealthyPanicThreshold: new(envoytype.Percent)},
		CircuitBreakers: &cluster.CircuitBreakers{Thresholds: []*cluster.CircuitBreakers_Thresholds{{
			MaxConnections: unlimited, MaxPendingRequests: unlimited, MaxRequests: unlimited, RetryBudget: &cluster.CircuitBreakers_Thresholds_RetryBudget{
				MinRetryConcurrency: wrapperspb.UInt32(64),
			},
		}}},
	}
}

func (b *builder) byModel() *cluster.LoadBalancingPolicy {
	return b.policy("subset", &subset.Subset{
		SubsetSelectors: []*subset.Subset_LbSubsetSelector{{Keys: []string{picker.ModelKey}}}, ListAsAny: true, AllowRedundantKeys: true,
		FallbackPolicy: subset.Subset_DEFAULT_SUBSET, DefaultSubset: oneField(usualKey, structpb.NewBoolValue(true)), SubsetLbPolicy: b.leastRequests(),
	})
}

func (b *builder) leastRequests() *cluster.LoadBalancingPolicy {
	return b.policy("least_request", &leastrequest.LeastRequest{SelectionMethod: leastrequest.LeastRequest_FULL_SCAN})
}

func (b *builder) policy(name string, settings checked) *cluster.LoadBalancingPolicy {
	return &cluster.LoadBalancingPolicy{Policies: []*cluster.LoadBalancingPolicy_Policy{{
		TypedExtensionConfig: b.extension("envoy.load_balancing_policies."+name, settings),
	}}}
}

func httpOptions(http2 bool, pings *core.KeepaliveSettings) *upstreams.HttpProtocolOptions {
	explicit := &upstreams.HttpProtocolOptions_ExplicitHttpConfig{ProtocolConfig: new(upstreams.HttpProtocolOptions_ExplicitHttpConfig_HttpProtocolOptions)}
	options := &upstreams.HttpProtocolOptions{UpstreamProtocolOptions: &upstreams.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: explicit}}
	if http2 {
		explicit.ProtocolConfig = &upstreams.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: &core.Http2ProtocolOptions{ConnectionKeepalive: pings}}
	} else {
		options.CommonHttpProtocolOptions = &core.HttpProtocolOptions{IdleTimeout: durationpb.New(upstreamIdle)}
	}
	return options
}

func (b *builder) protocol(options *upstreams.HttpProtocolOptions) map[string]*anypb.Any {
	return map[string]*anypb.Any{string(options.ProtoReflect().Descriptor().FullName()): b.pack(options)}
}

func plainEndpoint(at *core.Address) *endpoint.LbEndpoint {
	return &endpoint.LbEndpoint{HostIdentifier: &endpoint.LbEndpoint_Endpoint{Endpoint: &endpoint.Endpoint{Address: at}}}
}

func assignment(name string, endpoints []*endpoint.LbEndpoint) *endpoint.ClusterLoadAssignment {
	return &endpoint.ClusterLoadAssignment{ClusterName: name, Endpoints: []*endpoint.LocalityLbEndpoints{{LbEndpoints: endpoints}}}
}

func oneField(name string, value *structpb.Value) *structpb.Struct {
	return &structpb.Struct{Fields: map[string]*structpb.Value{name: value}}
}
