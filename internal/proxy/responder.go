package proxy

import (
	"net/http"
	"sync"
	"time"

	"github.com/headway-gateway/headway/internal/openai"
)

// A client is the protocol's side of an exchange. It gets either send, or begin, writes and end.
type client interface {
	// releaseBody says that the request's body is no longer needed.
	releaseBody()
	send(status int, fields []field, body []byte)
	begin(status int, fields []field)
	write(data []byte) error
	// end aborts the stream unless it is whole, so that a cut answer cannot pass for a complete one.
	end(whole bool)
}

// A responder writes to the client. Pings come from a timer, and may start the stream before any
// replica has answered.
type responder struct {
	client client
	own    []field // the gateway's fields, which every reply has
	// explained is set when the stream already ends in an error event of the replica's.
	explained bool

	mu        sync.Mutex
	state     responderState
	status    int
	interval  time.Duration
	pinger    *time.Timer
	wroteLast time.Time
}

type responderState int

const (
	unanswered responderState = iota
	sendingEvents
	sendingBytes
	answered
)

var pingComment = []byte(": ping\n\n")

// send gives a whole reply. It reports false if a stream has been started instead.
func (r *responder) send(status int, fields []field, body []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != unanswered {
		return false
	}
	r.state, r.status = answered, status
	r.client.send(status, append(fields, r.own...), body)
	return true
}

// begin starts a stream. It reports false if pings have started one, and this is not made of events.
func (r *responder) begin(status int, fields []field, isEvents bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.beginLocked(status, fields, isEvents)
}

func (r *responder) beginLocked(status int, fields []field, isEvents bool) bool {
	if r.state != unanswered {
		return r.state == sendingEvents && isEvents
	}
	if r.state, r.status = sendingBytes, status; isEvents {
		r.state = sendingEvents
	}
	r.client.begin(status, append(fields, r.own...))
	return true
}

func (r *responder) write(data []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pinger != nil {
		r.wroteLast = time.Now()
	}
	return r.client.write(data)
}

// ping sends a comment, starting the stream if need be.
func (r *responder) ping(comment []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pingLocked(comment)
}

func (r *responder) pingLocked(comment []byte) error {
	if !r.beginLocked(http.StatusOK, []field{eventsType, noCache, noBuffering}, true) {
		return nil
	}
	r.wroteLast = time.Now()
	return r.client.write(comment)
}

// pingEvery sends a comment whenever the client has heard nothing for the interval, unless that is zero.
func (r *responder) pingEvery(interval time.Duration) {
	if interval == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interval, r.pinger = interval, time.AfterFunc(interval, r.pingIfSilent)
}

func (r *responder) pingIfSilent() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == sendingBytes || r.state == answered {
		return
	}
	if time.Since(r.wroteLast) < r.interval || r.pingLocked(pingComment) == nil {
		r.pinger.Reset(time.Until(r.wroteLast.Add(r.interval)))
	}
}

// fail reports an error in whatever way is still open: a status, an event, or at least an abort.
func (r *responder) fail(e *openai.Error, typedEvents bool, replica string) {
	fields := errorFields(e)
	if replica != "" {
		fields = append(fields, field{Name: replicaName, Value: []byte(replica)})
	}
	if r.send(e.Status, fields, e.Body()) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == sendingEvents && !r.explained && e != errClientGone {
		_ = r.client.write(e.Event(typedEvents)) // the abort says it too
	}
	r.endLocked(false)
}

// close ends a stream in good order, unless fail has ended it.
func (r *responder) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.endLocked(true); r.pinger != nil {
		r.pinger.Stop()
	}
}

func (r *responder) endLocked(whole bool) {
	if r.state == sendingEvents || r.state == sendingBytes {
		r.client.end(whole)
	}
	r.state = answered
}
