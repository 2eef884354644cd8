package redis

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/headway-gateway/headway/internal/dispatch"
)

const (
	// The stream of events keeps a minute, for gateways that start or were cut off. That of owners keeps a number.
	eventsStream, ownersStream = "events", "owners"
	eventsKept                 = time.Minute
	ownersKeptIdle             = 7 * 24 * time.Hour

	// tenantsEvery is how soon news of a tenant goes out if no event takes it along.
	tenantsEvery = 20 * time.Millisecond
)

// speak sends events as they come. Those that come during a call go together in the next.
func (g *Group) speak(ctx context.Context) {
	var beatAt time.Time
	for ticks, late := time.Tick(tenantsEvery), false; ctx.Err() == nil; {
		beats := !late && time.Since(beatAt) >= heartbeat
		m := message{Late: late, Tenants: g.Tenants().Tell(beats)}
		if beats {
			g.Dispatcher.TellHolding()
			m.Demand, _ = g.Dispatcher.Demand()
			if g.Report != nil {
				m.Report = new(g.Report())
			}
			beatAt = time.Now()
		}
		if m.Events = g.outbox.take(); !late && len(m.Events)+len(m.Tenants) == 0 {
			select {
			case <-g.outbox.wake:
			case <-ticks:
			case <-ctx.Done():
			}
			continue
		}

		err := g.send(context.WithoutCancel(ctx), m)
		if g.note(err); err != nil {
			g.outbox.cut(m.Events)
			late, beatAt = true, time.Time{}
			pause(ctx, retryAfter)
		} else if late {
			late = g.outbox.reconnect() || sizeOf(m.Events) >= maxMessageBytes // then a backlog may follow
		}
	}
}

func sizeOf(events []event) (bytes int) {
	for i := range events {
		bytes += events[i].size()
	}
	return bytes
}

func (g *Group) send(ctx context.Context, m message) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	calls := g.client.Pipeline()
	add := func(args goredis.XAddArgs, m message) *goredis.StringCmd {
		m.Version, m.From = version, g.id
		data, _ := json.Marshal(m) // its numbers are finite
		args.Approx, args.Values = true, []any{"message", data}
		return calls.XAdd(ctx, &args)
	}

	all := m.Events
	m.Events = nil
	for _, e := range all {
		if e.Kind == dispatch.Stored {
			add(goredis.XAddArgs{Stream: g.key(ownersStream), MaxLen: dispatch.OwnersKept}, message{Late: true, Events: []event{e}})
		} else {
			m.Events = append(m.Events, e)
		}
	}
	oldest := max(g.redisNow()-eventsKept, 0)
	added := add(goredis.XAddArgs{Stream: g.key(eventsStream), MinID: strconv.FormatInt(oldest.Milliseconds(), 10)}, m)
	if m.Demand != nil { // nothing is left behind for good by a group that has ended
		calls.Expire(ctx, g.key(eventsStream), eventsKept)
		calls.Expire(ctx, g.key(ownersStream), ownersKeptIdle)
	}
	if _, err := calls.Exec(ctx); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.epoch = time.Now().Add(-timeOf(added.Val()))
	return nil
}

// redisNow returns the time by Redis's clock, so that gateways' own need not agree. It is zero until that is known.
func (g *Group) redisNow() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.epoch.IsZero() {
		return 0
	}
	return time.Since(g.epoch)
}

// timeOf returns when an entry of a stream was made, by Redis's clock.
func timeOf(entryID string) time.Duration {
	text, _, _ := strings.Cut(entryID, "-")
	ms, _ := strconv.ParseInt(text, 10, 64)
	return time.Duration(ms) * time.Millisecond
}
