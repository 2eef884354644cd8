package dispatch

import "github.com/headway-gateway/headway/router"

// ownersPerGeneration is the least number of recent responses whose replica is remembered.
const ownersPerGeneration = 200_000

// owners maps stored responses to their replicas. When the newer map is full the older is dropped.
type owners struct {
	newer, older map[string]*router.Replica
}

func (o *owners) set(id string, replica *router.Replica) {
	if o.newer == nil || len(o.newer) >= ownersPerGeneration {
		o.older, o.newer = o.newer, map[string]*router.Replica{}
	}
	o.newer[id] = replica
}

// SetOwner notes that the ticket's replica has stored the response.
func (d *Dispatcher) SetOwner(responseID string, t *Ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.owners.set(responseID, t.Lease.Replica())
}

// Owner returns the replica that stored the response, or nil if that is not known.
func (d *Dispatcher) Owner(responseID string) *router.Replica {
	d.mu.Lock()
	defer d.mu.Unlock()
	if replica := d.owners.newer[responseID]; replica != nil {
		return replica
	}
	return d.owners.older[responseID]
}
