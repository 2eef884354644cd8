package fleet

import (
	"context"
	"time"

	"github.com/headway-gateway/headway/internal/engine"
	"github.com/headway-gateway/headway/internal/upstream"
)

// A Link is the means to reach a backend. A new key or new authorities make a new link to the same replica.
type Link struct {
	Target upstream.Target
	Conns  *upstream.Pool
	client *engine.Client
}

func newLink(target upstream.Target) *Link {
	return &Link{Target: target, Conns: upstream.NewPool(target), client: engine.NewClient(target)}
}

// close lets requests in flight finish.
func (l *Link) close() {
	l.client.Close()
	l.Conns.Close()
}

// Alive reports whether the engine answers. It asks twice, since one that is dying may answer once more.
func (l *Link) Alive(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const lastBreath = 500 * time.Millisecond
	return l.client.Alive(ctx) && (!sleep(ctx, lastBreath) || l.client.Alive(ctx))
}
