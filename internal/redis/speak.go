package redis

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/headway-gateway/headway/internal/dispatch"
)

const (
	// The stream of events keeps a minute, for gateways that start or were cut off. That of owners keeps a number.
	eventsStream, ownersStream = "events", "owners"
	eventsKept                 = time.Minute
	ownersKeptIdle             = 7 * 24 * time.Hour

	maxOutboxBytes  = 32 << 20
	maxMessageBytes = 1 << 20
	// tenantsEvery is how soon news of a tenant goes out if no event takes it along.
	tenantsEvery = 20 * time.Millisecond
)

// An outbox holds events until they are sent. When it is full the oldest go.
type outbox struct {
	wake chan struct{}

	mu     sync.Mutex
	events []event
	bytes  int
}

func (o *outbox) add(e dispatch.Event) {
	wire := toWire(e)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.events, o.bytes = append(o.events, wire), o.bytes+wire.size()
	o.trim()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *outbox) trim() {
	for o.bytes > maxOutboxBytes && len(o.events) > 1 {
		o.bytes -= o.events[0].size()
		o.events[0], o.events = event{}, o.events[1:]
	}
}

// take returns the oldest events, up to a message's worth.
func (o *outbox) take() []event {
	o.mu.Lock()
	defer o.mu.Unlock()
	count := 0
	for left := o.bytes - maxMessageBytes; count < len(o.events) && o.bytes > left; count++ {
		o.bytes -= o.events[count].size()
	}
	taken := o.events[:count:count]
	if o.events = o.events[count:]; len(o.events) == 0 {
		o.events = nil
	}
	return taken
}

// keepLasting puts unsent events back, and drops all that will be of no use once they are late.
func (o *outbox) keepLasting(unsent []event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.events = slices.DeleteFunc(slices.Concat(unsent, o.events), func(e event) bool { return e.Kind != dispatch.Stored && len(e.Prefix) == 0 })
	o.bytes = sizeOf(o.events)
	o.trim()
}

// speak sends events as they come. Those that come during a call go together in the next.
func (g *Group) speak(ctx context.Context) {
	var beatAt time.Time
	for ticks, late := time.Tick(tenantsEvery), false; ctx.Err() == nil; {
		m := message{Late: late, Tenants: g.Tenants().Tell(!late && time.Since(beatAt) >= heartbeat)}
		if !late && time.Since(beatAt) >= heartbeat {
			g.Dispatcher.TellHolding()
			m.Demand, _ = g.Dispatcher.Demand()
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
			g.outbox.keepLasting(m.Events)
			late, beatAt = true, time.Time{}
			pause(ctx, retryAfter)
		} else if late {
			late = sizeOf(m.Events) >= maxMessageBytes // then more of the backlog may follow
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
