package proxy

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headway-gateway/headway/internal/dispatch"
	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/internal/telemetry"
	"github.com/headway-gateway/headway/kvtier"
	"github.com/headway-gateway/headway/router"
)

// An exchange is one request, from whichever protocol. Its phases are parse, queue, pick, forward,
// first token and finish, and every outcome reaches finish.
type exchange struct {
	*Server
	*scratch // nil once the answer has begun
	method   string
	target   string
	secure   bool
	hold     *hold
	route    *openai.Route
	arrived  time.Time
	out      responder
	http1    http1Client

	ticket dispatch.Ticket
	ready  chan struct{}
	stuck  stuckSignal
	ending router.Ending
	record telemetry.Record
}

// scratch is what a request needs only while it can still be retried. A long stream does without it.
type scratch struct {
	body    []byte
	header  header // the request's
	request openai.Request
	hasher  kvtier.Hasher
	// What is sent to a replica, and what is kept back of its answer.
	head  []byte
	parts [][]byte
	held  []byte
	reply header
}

var (
	scratches = sync.Pool{New: func() any { return new(scratch) }}
	exchanges = sync.Pool{New: func() any { return &exchange{ready: make(chan struct{}, 1)} }}
)

func (s *Server) newExchange(body *hold, secure bool) *exchange {
	x := exchanges.Get().(*exchange)
	x.Server, x.scratch, x.hold, x.secure = s, scratches.Get().(*scratch), body, secure
	x.arrived, x.ending = time.Now(), router.Abandoned
	var id [8]byte
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	x.record.ID = "req_" + hex.EncodeToString(id[:])
	return x
}

func (x *exchange) serve(ctx context.Context) {
	failure := errInternal
	defer func() {
		if panicked := recover(); panicked != nil {
			x.logPanic(x.record.ID, panicked)
		}
		x.finish(failure)
	}()
	x.out.own = x.ownFields()
	failure = x.run(ctx)
}

// refuse answers a request that could not be read.
func (x *exchange) refuse(refusal *openai.Error) {
	x.out.own = x.ownFields()
	x.finish(refusal)
}

// run returns nil once it has given an answer, even if that is a replica's error.
func (x *exchange) run(ctx context.Context) *openai.Error {
	path, _, _ := strings.Cut(x.target, "?")
	switch {
	case x.Config.TLS.Only && !x.secure:
		return errNeedsTLS
	case !x.wellFormed():
		return errMalformed
	case x.isForged():
		return x.errOrigin()
	case x.method == http.MethodOptions && x.header.get("Access-Control-Request-Method") != nil:
		return x.answerPreflight()
	case path == modelsPath || strings.HasPrefix(path, modelsPath+"/"):
		return x.answerModels(path)
	}
	if err := x.parse(ctx, path); err != nil {
		return err
	}
	if x.request.Stream {
		x.out.pingEvery(x.Config.Timeouts.Ping)
	}
	for {
		if err := x.acquire(ctx); err != nil {
			return err
		}
		failed := x.attempt(ctx)
		if failed == nil {
			return nil
		}
		x.ending = failed.ending
		if x.scratch == nil || ctx.Err() != nil { // it had begun, or nobody waits for it
			return failed.err
		}
		x.noteFailure(failed)
		if !failed.retry || !x.Dispatcher.Retry(&x.ticket, failed.ending, failed.tooLong) {
			return x.passOn(failed)
		}
		x.ending = router.Abandoned
	}
}

// parse fills in the ticket.
func (x *exchange) parse(ctx context.Context, path string) (err *openai.Error) {
	var responseID string
	if x.route, responseID, err = openai.FindRoute(x.method, path); err != nil {
		return err
	}
	x.record.Route = x.route.Name
	if responseID != "" {
		x.body = nil
		return x.findOwner(responseID)
	}
	if err := x.scanBody(ctx); err != nil {
		return err
	}

	table, q := x.Table(), &x.ticket.Request
	if q.Model, err = table.Resolve(x.request.Model); err != nil {
		return err
	}
	if x.record.Stream = x.request.Stream; table.Knows(q.Model) {
		x.record.Model = q.Model
	}
	q.PromptTokens, q.MaxTokens = x.request.TokenIDs(), x.request.MaxTokens
	if x.route.Generates {
		q.PromptBytes = x.request.Digest(&x.hasher, q.Model, "")
		q.Prefix, q.Streamed = x.hasher.Prefix(), x.request.Stream
		if x.Recorder.Tracing() {
			x.record.Arrived, x.record.PromptBytes, x.record.Prefix = x.arrived, q.PromptBytes, slices.Clone(q.Prefix)
		}
	} else {
		q.PromptBytes = x.request.Digest(nil, q.Model, "")
	}
	if x.route.Stores && x.request.PreviousResponse != "" {
		q.Prefix = nil // the engine puts a history that we cannot see in front
		return x.findOwner(x.request.PreviousResponse)
	}
	return nil
}

func (x *exchange) scanBody(ctx context.Context) (failure *openai.Error) {
	if encoding := x.header.get("Content-Encoding"); len(encoding) > 0 {
		if x.body, failure = x.decompress(ctx, x.body, string(encoding), x.hold); failure != nil {
			return failure
		}
	}
	var err error
	if contentType := x.header.get("Content-Type"); x.route.TakesForms && hasPrefixFold(contentType, "multipart/form-data") {
		err = x.request.ScanForm(x.body, string(contentType))
	} else {
		err = x.request.Scan(x.body)
	}
	if err != nil {
		return errInvalidBody(err)
	}
	return nil
}

func (x *exchange) findOwner(responseID string) *openai.Error {
	if x.ticket.Owner = x.Table().Owner(x.Dispatcher.Owner(responseID).Replica); x.ticket.Owner == nil {
		return openai.Errorf(http.StatusNotFound, "response_not_found",
			"No replica is known to hold the response %q. It was not made through this gateway, or its replica is gone.", responseID)
	}
	return nil
}

// acquire waits for a lease.
func (x *exchange) acquire(ctx context.Context) *openai.Error {
	x.ticket.Caller = x
	x.stuck.reset()
	if !x.Dispatcher.Submit(&x.ticket) {
		queuedAt := time.Now()
		defer func() { x.record.Queued += time.Since(queuedAt) }()
		select {
		case <-x.ready:
		case <-ctx.Done():
			return causeOf(ctx)
		}
	}
	if x.ticket.Err != nil {
		return x.refusal(x.ticket.Err)
	}
	return nil
}

// Ready is for the dispatcher.
func (x *exchange) Ready() { x.ready <- struct{}{} }

// Stuck is for the dispatcher.
func (x *exchange) Stuck() { x.stuck.raise() }

// Yield is for the dispatcher. No request offers to.
func (x *exchange) Yield() {}

// releaseRequest gives back the body and all else that only a retry would need.
func (x *exchange) releaseRequest() {
	const keptBytes = 256 << 10
	s := x.scratch
	if s == nil {
		return
	}
	x.scratch, x.ticket.Prefix = nil, nil
	x.out.client.releaseBody()
	x.hold.release()

	s.request.Reset()
	clear(s.parts)
	s.body, s.header, s.reply = nil, s.header.emptied(), s.reply.emptied()
	if cap(s.held) <= keptBytes {
		scratches.Put(s)
	}
}

// finish releases the load, trains the router, reports any failure, and logs. The exchange must not be
// touched afterwards.
func (x *exchange) finish(failure *openai.Error) {
	x.finishLease()
	if failure != nil {
		x.record.Error = failure.Code
		x.out.fail(failure, x.route != nil && x.route.TypedEvents, x.record.Replica)
		if failure != errClientGone {
			x.warn("request failed", "id", x.record.ID, "status", failure.Status, "code", failure.Code, "cause", failure.Message)
		}
	}
	x.out.close()
	x.releaseRequest()
	x.record.Status, x.record.Duration = x.out.status, time.Since(x.arrived)
	x.Recorder.Finish(&x.record)

	// A ping's timer may still fire, and a ticket that left the queue by itself has signalled unheard.
	if x.out.pinger == nil && len(x.ready) == 0 {
		*x = exchange{ready: x.ready}
		exchanges.Put(x)
	}
}

func (x *exchange) finishLease() {
	if x.ticket.Caller != nil {
		x.Dispatcher.Finish(&x.ticket, x.ending, x.record.Usage)
		x.ticket.Caller = nil
	}
}
