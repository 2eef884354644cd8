package sandboxes

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// An Ending is how a claimed sandbox went.
type Ending int

// The endings.
const (
	Killed Ending = iota
	TimedOut
	Died
	endings
)

const mostDeparted = 1024

// A departure is kept so that the owner can be told why its sandbox is gone.
type departure struct {
	id          [sha256.Size]byte
	tenant, why string
}

func (m *Manager) forget(s *Sandbox, how Ending, why string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := s.Record()
	id := sha256.Sum256([]byte(r.ID))
	delete(m.byID, id)
	m.departed = append(m.departed[max(0, len(m.departed)+1-mostDeparted):], departure{id, r.Tenant, why})
	m.count(r.Tenant, -1)
	if t := m.named(r.Template.Name); t != nil {
		t.ended[how]++
	}
}

// WhyGone returns ErrGone, with the cause if the sandbox has ended of late. With a tenant's name, it tells only of that one's.
func (m *Manager) WhyGone(id, tenant string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	hash := sha256.Sum256([]byte(id))
	if i := slices.IndexFunc(m.departed, func(d departure) bool { return d.id == hash && (tenant == "" || tenant == d.tenant) }); i >= 0 {
		return fmt.Errorf("%w: %s", ErrGone, m.departed[i].why)
	}
	return fmt.Errorf("%w; it may have timed out or been killed", ErrGone)
}
