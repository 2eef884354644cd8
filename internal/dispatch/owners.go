package dispatch

import "cmp"

// OwnersKept is the least number of recent responses whose owner is remembered.
const OwnersKept = 200_000

// An Owner is where a stored response lies, and whose it is.
type Owner struct {
	// Replica is a name, which outlasts a removal and a return.
	Replica string `json:"replica"`
	Tenant  string `json:"tenant,omitempty"`
	Model   string `json:"model"`
}

// owners maps responses' ids. When the newer map is full the older is dropped.
type owners struct {
	newer, older map[string]Owner
}

func (o *owners) get(id string) Owner { return cmp.Or(o.newer[id], o.older[id]) }

// set never gives a response to another tenant, since some engines let the client choose the id.
func (o *owners) set(id string, owner Owner) bool {
	if old := o.get(id); old.Replica != "" && old.Tenant != owner.Tenant {
		return false
	}
	if o.newer == nil || len(o.newer) >= OwnersKept {
		o.older, o.newer = o.newer, map[string]Owner{}
	}
	o.newer[id] = owner
	return true
}

// SetOwner notes that the ticket's replica has stored the response.
func (d *Dispatcher) SetOwner(responseID string, t *Ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if owner := (Owner{t.Lease.Replica().Name(), t.Tenant, t.Model}); d.owners.set(responseID, owner) {
		d.tell(Event{Kind: Stored, Response: responseID, Owner: owner})
	}
}

// Owner returns the response's owner, which is zero if that is not known.
func (d *Dispatcher) Owner(responseID string) Owner {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.owners.get(responseID)
}
