package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/envoy"
	"github.com/headway-gateway/headway/internal/envoy/xds"
	"github.com/headway-gateway/headway/internal/kube"
	"github.com/headway-gateway/headway/internal/routes"
)

// startCluster comes before the first apply, which checks the pools against it.
func (g *Gateway) startCluster(c *config.Config) (err error) {
	if !c.UsesKubernetes() {
		return nil
	}
	if g.cluster, err = kube.Start(kube.Options{Config: c, Publish: g.fleet.Discover, Log: g.log}); err == nil {
		g.onClose(g.cluster.Close)
	}
	return err
}

func (g *Gateway) startEnvoy(listener net.Listener) {
	g.EnvoyAddr = listener.Addr().String()
	g.envoy = envoy.Start(listener, envoy.Options{
		Settings: g.Config, Escort: g.proxy.Escort, Log: g.log, Identity: func() *envoy.Identity { return g.applied.Load().identity },
	})
	g.log.Info("serving xDS and the endpoint picker", "address", g.EnvoyAddr)
}

func (g *Gateway) stopEnvoy(ctx context.Context) {
	if g.envoy != nil {
		g.sidecar().stop(ctx)
		g.envoy.Shutdown(ctx)
	}
}

// A sidecar is the path of the admin socket of an Envoy that ends with the gateway, as the chart's does. Mostly there is none.
type sidecar string

func (g *Gateway) sidecar() sidecar { return sidecar(filepath.Join(g.Config().StateDir, "envoy.sock")) }

// shedConnections has Envoy close each connection after its next answer, so that clients move to another pod.
func (s sidecar) shedConnections(ctx context.Context) {
	_, _ = s.call(ctx, http.MethodPost, "/healthcheck/fail")
}

// stop waits for all of Envoy's requests, since the picker sees only some, and ends it before it can miss the picker.
func (s sidecar) stop(ctx context.Context) {
	const open = `/stats?filter=^http\.headway\.downstream_(rq_active|cx_tx_bytes_buffered)$`
	s.shedConnections(ctx)
	for looks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-looks {
		gauges, err := s.call(ctx, http.MethodGet, open)
		if _, absent := errors.AsType[*net.OpError](err); absent {
			return
		} else if err == nil && !strings.ContainsAny(gauges, "123456789") {
			_, _ = s.call(ctx, http.MethodPost, "/quitquitquit") // Otherwise the kubelet ends it.
			return
		}
	}
}

func (s sidecar) call(ctx context.Context, method, target string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://envoy"+target, nil)
	if err != nil {
		return "", err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", string(s))
	}
	response, err := (&http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	return string(text), err
}

// keepPlanes has both data planes follow the table. Ticks catch what sends no signal: an ejection, a port set free.
func (g *Gateway) keepPlanes() {
	if g.envoy == nil && g.cluster == nil || g.Config().Role == "control" {
		return
	}
	g.updatePlanes()
	g.background(func(stop <-chan struct{}) {
		for ticks := time.Tick(500 * time.Millisecond); ; g.updatePlanes() {
			select {
			case <-g.fleet.Changed():
			case <-ticks:
			case <-stop:
				return
			}
		}
	})
}

func (g *Gateway) updatePlanes() {
	if !g.knowsAll() { // an Envoy that knew an earlier process is better off with what it has
		return
	}
	table, hosts := g.fleet.Hosts()
	forEnvoy, problems := new(routes.Table), map[int]string{}
	if table.Config.Kubernetes.Gateway.DataPlane == "envoy" {
		forEnvoy = table.Routes
	} else {
		problems = g.proxy.FollowRoutes(table.Routes)
	}
	if g.envoy != nil {
		g.envoy.XDS.Publish(xds.Input{Config: table.Config, Routes: forEnvoy, Hosts: hosts, Certificate: g.applied.Load().certificate})
		g.envoy.SetReady(true, g.draining.Load())
		if g.draining.Load() {
			g.sidecar().shedConnections(context.Background())
		}
		for _, port := range forEnvoy.Ports {
			if problem := g.envoy.Status().PortProblem(port.Number); problem != "" {
				problems[port.Number] = problem
			}
		}
	}
	if g.cluster != nil {
		g.cluster.SetPortProblems(problems)
	}
}

// knowsAll reports whether the cluster, if there is one, has been read.
func (g *Gateway) knowsAll() bool {
	if g.cluster != nil && g.Config().Role == "control" {
		return g.cluster.Status().Synced
	}
	return g.cluster == nil || g.fleet.Table().Discovered
}
