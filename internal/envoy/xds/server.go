// Package xds is Envoy's control plane. It turns the gateway's table into listeners, routes, clusters, endpoints and
// secrets, and serves them over ADS.
package xds

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/sotw/v3"
)

const (
	// patience is how long a silent Envoy may hold up the others' routes.
	patience = 2 * time.Second
	// listenAgainAfter is for a listener that was rejected, mostly for a port that may have come free.
	listenAgainAfter = 5 * time.Second
	// mostUnused bounds the clusters that are kept for an Envoy which has not taken up the new routes.
	mostUnused = 256
)

// Backing resources are those that the leading ones name.
var (
	backing = []resource.Type{resource.ClusterType, resource.EndpointType, resource.SecretType}
	leading = []resource.Type{resource.ListenerType, resource.RouteType}
)

// A Server gives every Envoy the same configuration, and none until the first Publish.
type Server struct {
	discovery.UnimplementedAggregatedDiscoveryServiceServer
	log     *slog.Logger
	cache   cache.SnapshotCache
	streams sotw.Server
	stop    context.CancelFunc
	running sync.WaitGroup
	nudges  chan struct{}
	proxies proxies

	mu      sync.Mutex
	input   Input
	wanted  resources
	problem error
}

type everyNode struct{}

func (everyNode) ID(*core.Node) string { return "" }

// NewServer returns a server to register with gRPC. It must be closed.
func NewServer(log *slog.Logger) *Server {
	// The cache's own ADS mode withholds endpoints from an Envoy that has rejected a cluster.
	s := &Server{log: log, cache: cache.NewSnapshotCache(false, everyNode{}, nil), nudges: make(chan struct{}, 1)}
	s.proxies = proxies{log: log, answered: s.nudge, byStream: map[int64]*proxy{}}
	ctx, stop := context.WithCancel(context.Background())
	s.stop, s.streams = stop, sotw.NewServer(ctx, s.cache, &s.proxies, sotw.WithOrderedADS())
	s.running.Go(func() { s.rollOut(ctx) })
	return s
}

// StreamAggregatedResources serves one Envoy.
func (s *Server) StreamAggregatedResources(call discovery.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	return s.streams.StreamHandler(call, resource.AnyType)
}

// Close ends all streams. The Envoys keep what they have.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
}

// Publish has the input's configuration sent, unless that is not valid. It is cheap if nothing has changed.
func (s *Server) Publish(in Input) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reflect.DeepEqual(in, s.input) {
		return
	}
	wanted, err := build(in)
	if err == nil {
		s.wanted = wanted
		s.nudge()
	} else if s.problem == nil {
		s.log.Error("cannot make a configuration for Envoy, so the last good one stays", "cause", err)
	}
	s.input, s.problem = in, err
}

func (s *Server) nudge() {
	select {
	case s.nudges <- struct{}{}:
	default:
	}
}

// rollOut makes before it breaks: clusters come before the routes that name them, and go after those.
// Envoy acknowledges a cluster only once it can use it.
func (s *Server) rollOut(ctx context.Context) {
	var sent resources
	var clustersSent time.Time
	var resent uint64
	for overdue, again := time.NewTimer(patience), time.Tick(listenAgainAfter); ; {
		select {
		case <-again:
			if s.proxies.reject(resource.ListenerType) {
				resent++
			}
		case <-s.nudges:
		case <-overdue.C:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		wanted := maps.Clone(s.wanted)
		s.mu.Unlock()
		if wanted == nil {
			continue
		}
		wanted[resource.ListenerType] = set{wanted[resource.ListenerType].items, resent}

		next := maps.Clone(wanted)
		unused := len(sent[resource.ClusterType].items) - len(wanted[resource.ClusterType].items)
		if !s.proxies.have(wanted, leading...) && unused <= mostUnused {
			for _, kind := range backing {
				next[kind] = wanted[kind].with(sent[kind])
			}
		}
		if next.version(resource.ClusterType) != sent.version(resource.ClusterType) {
			clustersSent = time.Now()
			overdue.Reset(patience)
		}
		if sent != nil && !s.proxies.have(next, resource.ClusterType) && time.Since(clustersSent) < patience {
			for _, kind := range leading {
				next[kind] = sent[kind]
			}
		}
		if !next.equal(sent) {
			_ = s.cache.SetSnapshot(ctx, "", next.snapshot()) // it fails only when ctx has ended
			sent = next
		}
	}
}
