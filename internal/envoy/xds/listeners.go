package xds

import (
	"net/netip"
	"strconv"
	"time"

	accesslog "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listener "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	inspector "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headway-gateway/headway/internal/envoy/picker"
	"github.com/headway-gateway/headway/internal/routes"
)

const clientIdle = 5 * time.Minute

func portName(number int) string { return "port-" + strconv.Itoa(number) }

// addOwnListener adds what stands for the own proxy's client port: all pools, by model.
func (b *builder) addOwnListener() {
	const name = "headway"
	everything := routes.Rule{Path: "/", Backends: []routes.Backend{{Weight: 1, Pool: picker.AllPools, FailOpen: true}}}
	b.addRoutes(name, []*route.VirtualHost{{Name: name, Domains: []string{"*"}, Routes: b.routesFor(everything)}})

	at, _ := netip.ParseAddrPort(b.Config.Envoy.ProxyListen) // it has been checked
	var chains []*listener.FilterChain
	if b.Certificate != nil {
		chains = append(chains, b.chain(name, &listener.FilterChainMatch{TransportProtocol: "tls"}, b.serverTLS([]routes.Certificate{*b.Certificate})))
	}
	if !b.Config.TLS.Only {
		chains = append(chains, b.chain(name, nil, nil))
	}
	b.addListener(name, at, chains)
}

func (b *builder) addPort(port routes.Port) {
	name := portName(port.Number)
	var chains []*listener.FilterChain
	if !port.Secure {
		b.addRoutes(name, b.virtualHosts(port.Hosts, nil))
		chains = append(chains, b.chain(name, nil, nil))
	}
	for _, l := range port.Listeners {
		if !port.Secure || len(l.Certificates) == 0 {
			continue
		}
		match := new(listener.FilterChainMatch)
		if l.Hostname != "" {
			match.ServerNames = []string{l.Hostname}
		}
		b.addRoutes(name+"/"+l.Hostname, b.virtualHosts(port.Hosts, &l))
		chains = append(chains, b.chain(name+"/"+l.Hostname, match, b.serverTLS(l.Certificates)))
	}
	if own, _ := netip.ParseAddrPort(b.Config.Envoy.ProxyListen); len(chains) > 0 {
		b.addListener(name, netip.AddrPortFrom(own.Addr(), uint16(port.Number)), chains)
	}
}

func (b *builder) addListener(name string, at netip.AddrPort, chains []*listener.FilterChain) {
	l := &listener.Listener{Name: name, Address: addressOf(at), FilterChains: chains}
	l.GetAddress().GetSocketAddress().Ipv4Compat = at.Addr() == netip.IPv6Unspecified()
	if chains[0].GetTransportSocket() != nil {
		l.ListenerFilters = []*listener.ListenerFilter{{
			Name: "envoy.filters.listener.tls_inspector", ConfigType: &listener.ListenerFilter_TypedConfig{TypedConfig: b.pack(new(inspector.TlsInspector))},
		}}
	}
	b.add(l)
}

func (b *builder) chain(routesName string, match *listener.FilterChainMatch, socket *core.TransportSocket) *listener.FilterChain {
	http := &manager.HttpConnectionManager{
		StatPrefix:     "headway",
		RouteSpecifier: &manager.HttpConnectionManager_Rds{Rds: &manager.Rds{RouteConfigName: routesName, ConfigSource: fromADS()}},
		HttpFilters:    b.filters(), LocalReplyConfig: localReplies(), AccessLog: []*accesslog.AccessLog{b.cutLog()},
		// No client has this address, so none counts as internal, and Envoy drops their x-envoy headers.
		UseRemoteAddress: wrapperspb.Bool(true), InternalAddressConfig: &manager.HttpConnectionManager_InternalAddressConfig{
			CidrRanges: []*core.CidrRange{{AddressPrefix: "0.0.0.0", PrefixLen: wrapperspb.UInt32(32)}},
		},
		RequestHeadersTimeout: durationpb.New(b.Config.Timeouts.Read), CommonHttpProtocolOptions: &core.HttpProtocolOptions{IdleTimeout: durationpb.New(clientIdle)},
	}
	return &listener.FilterChain{FilterChainMatch: match, TransportSocket: socket, Filters: []*listener.Filter{{
		Name: "envoy.filters.network.http_connection_manager", ConfigType: &listener.Filter_TypedConfig{TypedConfig: b.pack(http)},
	}}}
}
