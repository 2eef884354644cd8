package sandboxes

import (
	"maps"
	"slices"
)

// Status has no ids, which are secrets.
type Status struct {
	Templates []TemplateStatus `json:"templates"`
	// Tenants has how many each holds.
	Tenants map[string]int `json:"tenants"`
}

// A TemplateStatus is one template's pool, and what has become of its sandboxes.
type TemplateStatus struct {
	Name string `json:"name"`
	Stock
	RefillSeconds float64 `json:"refillSeconds"`
	Wanted        int     `json:"wanted"`
	Running       int     `json:"running"`
	Paused        int     `json:"paused"`
	Claims
	Killed   int `json:"killed"`
	TimedOut int `json:"timedOut"`
	Died     int `json:"died"`
}

// Claims count from the gateway's start.
type Claims struct {
	WarmClaims int `json:"warmClaims"`
	ColdClaims int `json:"coldClaims"`
	Failed     int `json:"failedClaims"`
}

func (c *Claims) countClaim(wasWarm bool) {
	if wasWarm {
		c.WarmClaims++
	} else {
		c.ColdClaims++
	}
}

// Status returns nil for a nil Manager.
func (m *Manager) Status() *Status {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	status, claimed := &Status{Tenants: map[string]int{}}, map[string]TemplateStatus{}
	for _, s := range m.byID {
		r := s.record.Load()
		row := claimed[r.Template.Name]
		if status.Tenants[r.Tenant]++; r.Paused {
			row.Paused++
		} else {
			row.Running++
		}
		row.Name = r.Template.Name
		claimed[row.Name] = row
	}
	for _, t := range m.templates {
		stock := m.Supply.Stock(t.Name)
		status.Templates = append(status.Templates, TemplateStatus{
			Name: t.Name, Stock: stock, RefillSeconds: stock.RefillTime.Seconds(), Wanted: t.wanted, Running: claimed[t.Name].Running, Paused: claimed[t.Name].Paused,
			Claims: t.Claims, Killed: t.ended[Killed], TimedOut: t.ended[TimedOut], Died: t.ended[Died],
		})
		delete(claimed, t.Name)
	}
	for _, removed := range slices.Sorted(maps.Keys(claimed)) {
		status.Templates = append(status.Templates, claimed[removed])
	}
	return status
}
