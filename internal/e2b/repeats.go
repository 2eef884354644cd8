package e2b

import (
	"context"
	"maps"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/headway-gateway/headway/internal/sandboxes"
)

// repeats gives a tenant's claims that have one idempotency key one sandbox, for as long as that lasts.
type repeats struct {
	underWay singleflight.Group
	mu       sync.Mutex
	// ids has no more entries than there were sandboxes when the last was added.
	ids map[string]string
}

func (r *repeats) claim(ctx context.Context, m *sandboxes.Manager, c sandboxes.Claim, key string) (_ *sandboxes.Sandbox, wasWarm bool, _ error) {
	const longest = 255
	if key == "" {
		return m.Claim(ctx, c)
	} else if len(key) > longest {
		return nil, false, invalid("Idempotency-Key is over %d bytes", longest)
	}
	key += "\n" + c.Tenant.Name
	made, err, _ := r.underWay.Do(key, func() (_ any, err error) {
		r.mu.Lock()
		s := m.Find(r.ids[key])
		r.mu.Unlock()
		if s != nil {
			return s, nil
		}
		// A caller that has given up may be about to ask again.
		if s, wasWarm, err = m.Claim(context.WithoutCancel(ctx), c); err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			maps.DeleteFunc(r.ids, func(_, id string) bool { return m.Find(id) == nil })
			r.ids[key] = s.Record().ID
		}
		return s, err
	})
	return made.(*sandboxes.Sandbox), wasWarm, err
}
