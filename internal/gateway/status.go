package gateway

import (
	"github.com/headway-gateway/headway/internal/admin"
	"github.com/headway-gateway/headway/internal/telemetry"
	"github.com/headway-gateway/headway/internal/tenant"
	"github.com/headway-gateway/headway/router"
)

func (g *Gateway) status() admin.Status {
	table := g.fleet.Table()
	s := admin.Status{Started: g.started, Configured: g.applied.Load().at}
	g.dispatcher.View(func(r *router.Router, _ int) { s.Policy.Policy = r.Options().Policy })
	if refusal := g.refusal.Load(); refusal != nil {
		s.RefusedReload = *refusal
	}
	s.Replicas = g.fleet.Statuses()
	s.Pools = table.Pools(s.Replicas)

	byModel, byTenant := g.dispatcher.Demand()
	s.Demand, s.Tenants = byModel, []tenant.Status{}
	for _, t := range table.Tenants.All {
		s.Tenants = append(s.Tenants, t.Status(byTenant[t.Name].Running, byTenant[t.Name].Queued))
	}
	if group := g.group.Load(); group != nil {
		s.Gateways = new(group.Status())
	}
	return s
}

func (g *Gateway) vitals() telemetry.Vitals {
	s := g.status()
	v := telemetry.Vitals{
		BodyBytes: g.proxy.BodyBytes(), ResumeBytes: g.proxy.ResumeBytes(), Connections: g.proxy.Connections(),
		DroppedLines: g.logs.dropped(), ConfigRefused: s.RefusedReload != "", Leader: true, Replicas: s.Replicas, Tenants: s.Tenants,
	}
	g.dispatcher.View(func(r *router.Router, queued int) { v.Queued, v.IndexBytes = queued, r.IndexBytes() })
	if certificate := g.applied.Load().certificate; certificate != nil && certificate.Leaf != nil {
		v.CertificateExpiry = certificate.Leaf.NotAfter.Unix()
	}
	if group := s.Gateways; group != nil {
		v.RedisDown, v.Peers, v.Leader = group.Problem != "", len(group.Peers), group.Leads()
	}
	return v
}
