package xds

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Status says who follows the configuration.
type Status struct {
	// Problem is why the latest configuration could not be made.
	Problem string        `json:"problem,omitempty"`
	Proxies []ProxyStatus `json:"proxies"`
}

// ProxyStatus is one connected Envoy.
type ProxyStatus struct {
	Node string `json:"node"`
	// Rejected has its reason for each kind of resource whose latest update it has refused.
	Rejected map[string]string `json:"rejected,omitempty"`
}

// proxies keeps track of what each Envoy has made of its updates.
type proxies struct {
	log      *slog.Logger
	answered func()

	mu       sync.Mutex
	byStream map[int64]*proxy
}

type proxy struct {
	node    string
	updates map[resource.Type]update
}

// An update is the latest of its kind that an Envoy was sent.
type update struct {
	version, nonce     string
	accepted, rejected string // the version that it runs, and its reason against this one
}

func (ps *proxies) OnStreamOpen(_ context.Context, id int64, _ string) error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.byStream[id] = &proxy{updates: map[resource.Type]update{}}
	return nil
}

func (ps *proxies) OnStreamClosed(_ context.Context, id int64, _ *core.Node) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.log.Info("an Envoy has left", "node", ps.byStream[id].node)
	delete(ps.byStream, id)
	ps.answered()
}

func (ps *proxies) OnStreamResponse(_ context.Context, id int64, _ *discovery.DiscoveryRequest, response *discovery.DiscoveryResponse) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	u := ps.byStream[id].updates[response.GetTypeUrl()]
	u.version, u.nonce = response.GetVersionInfo(), response.GetNonce()
	ps.byStream[id].updates[response.GetTypeUrl()] = u
}

func (ps *proxies) OnStreamRequest(_ context.Context, id int64, request *discovery.DiscoveryRequest) error {
	kind := request.GetTypeUrl()
	if !slices.Contains(backing, kind) && !slices.Contains(leading, kind) {
		return status.Errorf(codes.Unimplemented, "the gateway has no resources of the type %.200q", kind)
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byStream[id]
	if p.node == "" {
		p.node = fmt.Sprintf("%.200s", cmp.Or(request.GetNode().GetId(), "unnamed"))
		ps.log.Info("an Envoy has connected", "node", p.node)
	}
	u := p.updates[kind]
	switch refusal := request.GetErrorDetail(); {
	case u.nonce == "": // its first, whose version may be from an earlier stream
		u.accepted = request.GetVersionInfo()
	case request.GetResponseNonce() != u.nonce:
	case refusal != nil:
		before := u.rejected
		if u.rejected = fmt.Sprintf("%.2000s", cmp.Or(strings.TrimSpace(refusal.GetMessage()), "no reason was given")); u.rejected != before {
			ps.log.Error("an Envoy has rejected an update, and keeps the last good one", "node", p.node, "kind", kindName(kind), "cause", u.rejected)
		}
	case request.GetVersionInfo() == u.version:
		u.accepted, u.rejected = u.version, ""
	}
	if u.rejected != "" {
		request.VersionInfo = u.version // or the cache would send the same again, without end
	}
	p.updates[kind] = u
	ps.answered()
	return nil
}

func kindName(kind resource.Type) string { return strings.TrimPrefix(path.Ext(kind), ".") }

// have reports whether every Envoy that asks for those kinds runs their versions.
func (ps *proxies) have(r resources, kinds ...resource.Type) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.byStream {
		for _, kind := range kinds {
			if u, asks := p.updates[kind]; asks && u.accepted != r.version(kind) {
				return false
			}
		}
	}
	return true
}

func (ps *proxies) reject(kind resource.Type) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(ps.byStream)), func(p *proxy) bool { return p.updates[kind].rejected != "" })
}

// Status says how things stand.
func (s *Server) Status() Status {
	result := Status{Proxies: []ProxyStatus{}}
	s.mu.Lock()
	if s.problem != nil {
		result.Problem = s.problem.Error()
	}
	s.mu.Unlock()

	s.proxies.mu.Lock()
	defer s.proxies.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.proxies.byStream)) {
		p := s.proxies.byStream[id]
		rejected := map[string]string{}
		for kind, u := range p.updates {
			if u.rejected != "" {
				rejected[kindName(kind)] = u.rejected
			}
		}
		result.Proxies = append(result.Proxies, ProxyStatus{p.node, rejected})
	}
	return result
}

// PortProblem returns an Envoy's reason against listening on a Gateway's port, if one has any.
func (s Status) PortProblem(number int) string {
	for _, p := range s.Proxies {
		if _, after, named := strings.Cut(p.Rejected[kindName(resource.ListenerType)], portName(number)+": "); named {
			reason, _, _ := strings.Cut(after, "\n")
			return reason
		}
	}
	return ""
}
