package dispatch

// Demand is what is asked of a model, or by a tenant, at one moment.
type Demand struct {
	Running int `json:"running"`
	Queued  int `json:"queued"`
	// QueuedSeconds is the engine time that the queued requests are expected to take.
	QueuedSeconds float64 `json:"queuedSeconds"`
}

// Plus returns the sum.
func (d Demand) Plus(more Demand) Demand {
	return Demand{d.Running + more.Running, d.Queued + more.Queued, d.QueuedSeconds + more.QueuedSeconds}
}

// Demand returns this gateway's own.
func (d *Dispatcher) Demand() (byModel, byTenant map[string]Demand) {
	byModel, byTenant = map[string]Demand{}, map[string]Demand{}
	add := func(t *Ticket, more Demand) {
		byModel[t.Model], byTenant[t.Tenant] = byModel[t.Model].Plus(more), byTenant[t.Tenant].Plus(more)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range d.leased {
		add(t, Demand{Running: 1})
	}
	for _, flow := range d.queue.flows() {
		for _, t := range flow.tickets {
			add(t, Demand{Queued: 1, QueuedSeconds: t.Expected().Seconds()})
		}
	}
	return byModel, byTenant
}
