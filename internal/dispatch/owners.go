package dispatch

import "cmp"

// ownersPerGeneration is the least number of recent responses whose replica is remembered.
const ownersPerGeneration = 200_000

// owners maps stored responses to their replicas' names, which outlast a removal and a return.
// When the newer map is full the older is dropped.
type owners struct {
	newer, older map[string]string
}

func (o *owners) set(id, replica string) {
	if o.newer == nil || len(o.newer) >= ownersPerGeneration {
		o.older, o.newer = o.newer, map[string]string{}
	}
	o.newer[id] = replica
}

// SetOwner notes that the ticket's replica has stored the response.
func (d *Dispatcher) SetOwner(responseID string, t *Ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.owners.set(responseID, t.Lease.Replica().Name())
}

// Owner returns the name of the replica that stored the response, or nothing if that is not known.
func (d *Dispatcher) Owner(responseID string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.owners.newer[responseID], d.owners.older[responseID])
}
