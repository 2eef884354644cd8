package gateway

import "github.com/headway-gateway/headway/internal/proxy"

type warmParts struct{}

func (g *Gateway) prepareWarming(*proxy.Options) {}

func (g *Gateway) startWarming() {}
