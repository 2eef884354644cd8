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
)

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
