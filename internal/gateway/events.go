package gateway

import "github.com/headway-gateway/headway/internal/proxy"

type eventParts struct{}

func (g *Gateway) startEvents(*proxy.Options) {}
