package proxy

import (
	"context"
	"net/http"

	"github.com/headway-gateway/headway/internal/upstream"
)

// A Carrier is another proxy, which moves one request's bytes and lets the gateway decide and watch. The calls
// come in the order below. An error from any of them means that the request is gone, unless it is an *openai.Error to answer with.
type Carrier interface {
	// RequestPiece waits for more of the request's body.
	RequestPiece(ctx context.Context) (data []byte, last bool, err error)
	// Send has the request forwarded, and ReplyHead waits for what comes of that. It may be called again after ctx has ended.
	Send(Order) error
	ReplyHead(ctx context.Context) (Reply, error)
	// Begin lets that head go to the client.
	Begin(Edit) error
	// ReplyPiece waits for more of the reply's body, and Pass gives the client something in its place.
	ReplyPiece(ctx context.Context) (data []byte, last bool, err error)
	Pass(data []byte) error
	// Answer may come at any point, and ends the request with the gateway's own reply. After Begin it aborts.
	Answer(status int, fields []upstream.Field, body []byte)
}

// An Arrival is the head of a request that a Carrier has.
type Arrival struct {
	Method, Target string
	Fields         []upstream.Field
	// Pool is set if a route has chosen one.
	Pool string
	// Subset, unless it is nil, has the only addresses that may be chosen.
	Subset []string
	// Fallbacks is the most addresses to name after the first.
	Fallbacks int
	// Gathers is set if the body comes in one piece, when the carrier has all of it.
	Gathers bool
	// KnowsKeys is set if the carrier gives each address its key by itself.
	KnowsKeys bool
}

// An Edit changes a head. The fields in Set replace any of the same name, and those in Add do not.
type Edit struct {
	Remove   []string
	Set, Add []upstream.Field
}

// An Order says where a request goes, and in what form.
type Order struct {
	// Addresses are to be tried in turn. They share the Prefix to the path, and the Key is for the carrier to send. Both may be empty.
	Addresses   []string
	Key, Prefix string
	Model       string
	Edit
	// Body is the whole of it, and Edited says that it differs from the client's.
	Body   [][]byte
	Edited bool
	// These say when the next address may be tried, besides after a failure to connect.
	RetryOnStatus, RetryOnReset bool
}

// A Reply is the head of a replica's answer.
type Reply struct {
	upstream.Head
	// Served is the address that it came from, and Tries the number that were asked. Both may be unknown.
	Served string
	Tries  int
}

// carried is the client of a request that a Carrier has. A piece is answered once, so writes wait for flush.
type carried struct {
	Carrier
	removed []string // from the reply's head
	unsent  []byte
	ended   bool // the reply's last piece has come
	// withheld is set if that piece must not reach the client, since it would make a cut answer look whole.
	withheld bool
	passed   int
	err      error
}

func (c *carried) releaseBody() {}

func (c *carried) send(status int, fields []field, body []byte) { c.Answer(status, fields, body) }

func (c *carried) begin(_ int, fields []field) {
	edit := Edit{Remove: c.removed}
	for _, f := range fields {
		if f.Is("Vary") {
			edit.Add = append(edit.Add, f)
		} else {
			edit.Set = append(edit.Set, f)
		}
	}
	c.err = c.Begin(edit)
}

func (c *carried) write(data []byte) error {
	c.unsent = append(c.unsent, data...)
	return c.err
}

func (c *carried) flush() {
	if c.err == nil {
		c.err = c.Pass(c.unsent)
	}
	c.passed += len(c.unsent)
	c.unsent = nil // the carrier may keep it
}

func (c *carried) next(ctx context.Context) (data []byte, err error) {
	if c.err == nil {
		data, c.ended, c.err = c.ReplyPiece(ctx)
	}
	return data, c.err
}

// end cannot abort once the last piece has been passed. An event stream then has its error event to show that it was cut.
func (c *carried) end(whole bool) {
	if !c.withheld {
		c.flush()
	}
	if !whole && (!c.ended || c.withheld) {
		c.Answer(http.StatusBadGateway, nil, nil)
	}
}
