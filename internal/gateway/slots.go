package gateway

import (
	"context"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/admin"
	"github.com/headway-gateway/headway/internal/proxy"
)

type slotParts struct{}

func (g *Gateway) startSlots(*config.Config, *proxy.Options) error { return nil }

func (g *Gateway) configureSlots(*config.Config) {}

func (g *Gateway) describeSlots(*admin.Status) {}

func (g *Gateway) administerSlots(*admin.API) {}

func (g *Gateway) saveSlots(context.Context) {}
