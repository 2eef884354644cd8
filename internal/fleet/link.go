package fleet

import (
	"context"
	"net"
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

// Client returns the means to make control calls.
func (l *Link) Client() *engine.Client { return l.client }

// close lets requests in flight finish.
func (l *Link) close() {
	l.client.Close()
	l.Conns.Close()
}

// Refuses reports whether nothing listens there any more.
func (l *Link) Refuses(ctx context.Context) bool {
	conn, err := (&net.Dialer{Timeout: callTimeout}).DialContext(ctx, "tcp", l.Target.HostPort)
	if err == nil {
		_ = conn.Close()
	}
	return err != nil
}

// Alive reports whether the engine answers. It asks twice, since one that is dying may answer once more.
func (l *Link) Alive(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const lastBreath = 500 * time.Millisecond
	return l.client.Alive(ctx) && (!sleep(ctx, lastBreath) || l.client.Alive(ctx))
}
