package proxy

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/headway-gateway/headway/internal/engine"
	"github.com/headway-gateway/headway/internal/fleet"
	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/internal/upstream"
	"github.com/headway-gateway/headway/router"
)

// A failure is an attempt that came to nothing.
type failure struct {
	err     *openai.Error
	ending  router.Ending
	retry   bool
	tooLong bool
	// status is set if the replica gave a whole answer. It is in scratch, for when no retry does better.
	status int
}

// An attempt is one try on one replica.
type attempt struct {
	*exchange
	ctx       context.Context
	lease     *router.Lease
	endpoint  fleet.Endpoint
	reply     *upstream.Reply
	sentAt    time.Time
	dropUsage bool
	// atMostOnce is set for a call that leaves work running or state changed even if its answer is lost.
	atMostOnce bool
	// waitingFor names the timeout in force.
	waitingFor string
	patience   time.Duration
}

// attempt sends the request to its leased replica and relays the answer.
func (x *exchange) attempt(ctx context.Context) *failure {
	a := attempt{exchange: x, ctx: ctx, lease: x.ticket.Lease, sentAt: time.Now(), atMostOnce: x.request.Background}
	a.endpoint = x.Table().Endpoint(a.lease.Replica())
	x.record.Attempts++
	x.record.Replica, x.record.Predicted = a.lease.Replica().Name(), a.sentAt.Sub(x.arrived)+a.lease.PredictedTTFT()

	a.waitingFor, a.patience = "timeouts.response", x.Config.Timeouts.Response
	if x.ticket.Streamed {
		a.waitingFor, a.patience = "timeouts.firstToken", x.Config.Timeouts.FirstToken
		var cancel context.CancelCauseFunc
		a.ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		x.stuck.notify(cancel)
	}

	// llama.cpp accounts for every stream unasked, and asking would move its timings into the dropped event.
	a.dropUsage = x.route.UsageOnRequest && x.request.Stream && !x.request.WantsUsage && a.endpoint.Engine != engine.LlamaCpp
	edits := openai.Edits{AskUsage: a.dropUsage}
	if x.request.Model != x.ticket.Model {
		edits.Model = x.ticket.Model
	}
	x.writeRequest(a.endpoint.Target, edits)

	var err error
	a.reply, err = a.endpoint.Conns.Do(a.ctx, upstream.Request{
		Parts: x.parts, Deadline: a.sentAt.Add(a.patience), AtMostOnce: a.atMostOnce || x.record.Attempts > 1,
	})
	if err != nil {
		return a.broken(err)
	}
	defer a.reply.Close()
	return a.relay()
}

// broken judges a connection that failed, by how far the request had got.
func (a *attempt) broken(err error) *failure {
	name := a.lease.Replica().Name()
	dial, unsent := errors.AsType[upstream.DialError](err)
	_, partlySent := errors.AsType[upstream.SendError](err)
	switch {
	case a.ctx.Err() != nil && causeOf(a.ctx) == errFrozen:
		return &failure{err: errFrozen, ending: router.Failed, retry: true}
	case a.ctx.Err() != nil:
		return &failure{err: causeOf(a.ctx), ending: router.Abandoned}
	case unsent && dial.OursToMend():
		return &failure{
			err:    openai.Errorf(http.StatusServiceUnavailable, "gateway_overloaded", "The gateway cannot open another connection: %v.", err),
			ending: router.Abandoned,
		}
	case partlySent:
		return &failure{
			err:    openai.Errorf(http.StatusBadGateway, "replica_failed", "The replica %s did not take the whole request: %v.", name, err),
			ending: router.Failed, retry: true,
		}
	case unsent:
		return &failure{
			err:    openai.Errorf(http.StatusBadGateway, "replica_unreachable", "The replica %s could not be reached: %v.", name, err),
			ending: router.Unreachable, retry: true,
		}
	case errors.Is(err, os.ErrDeadlineExceeded):
		// Only a stream's silence shows that no answer is being written.
		return &failure{
			err:    openai.Errorf(http.StatusGatewayTimeout, "replica_timeout", "The replica %s was silent for %v (%s).", name, a.patience, a.waitingFor),
			ending: router.Failed, retry: a.ticket.Streamed && !a.atMostOnce,
		}
	}
	return &failure{
		err:    openai.Errorf(http.StatusBadGateway, "replica_failed", "The replica %s did not finish its answer: %v.", name, err),
		ending: router.Failed, retry: a.scratch != nil && a.safeToRepeat(),
	}
}

// safeToRepeat is for when the answer was lost on the way. Something in between may have dropped it while
// the engine works on, so an answer that is long or stored is run again only if the engine is dead.
func (a *attempt) safeToRepeat() bool {
	const long = time.Second
	if a.atMostOnce {
		return false
	}
	return !a.route.Stores && (a.ticket.Streamed || time.Since(a.sentAt) < long) || !a.endpoint.Alive(a.ctx)
}

// judge decides what a whole answer that is an error means. The body is in scratch.
func (a *attempt) judge() *failure {
	f := &failure{status: a.reply.Status, ending: router.Abandoned}
	f.err = openai.Errorf(f.status, "replica_refused", "The replica %s answered with status %d.", a.record.Replica, f.status)
	f.err.Quote = string(a.held[:min(len(a.held), 2<<10)])
	switch {
	case f.status == http.StatusBadRequest && bytes.Contains(a.held, []byte("context")):
		// Lengths are estimates. If this one was too low, a replica with a longer context may take it.
		f.retry, f.tooLong = true, true
	case f.status == http.StatusTooManyRequests:
		f.retry = true
	case http.StatusBadRequest <= f.status && f.status < http.StatusInternalServerError || f.status == http.StatusNotImplemented:
	default:
		if err := a.request.CheckStrings(); err != nil {
			return &failure{err: errInvalidBody(err), ending: router.Abandoned}
		}
		switch f.ending = router.Failed; f.status {
		case http.StatusGatewayTimeout: // a proxy in between gave up waiting, and the answer may still be running
			f.retry = a.ticket.Streamed && !a.atMostOnce
		case http.StatusBadGateway:
			f.retry = a.safeToRepeat()
		default:
			f.retry = !a.atMostOnce
		}
	}
	return f
}

func (x *exchange) noteFailure(f *failure) {
	if f.ending != router.Abandoned {
		x.Recorder.FailedAttempt(x.record.Replica, f.err.Code)
		x.warn("attempt failed", "id", x.record.ID, "replica", x.record.Replica, "cause", f.err.Message)
	}
}

// passOn gives the client the last replica's own answer, if there is one and it is not too late for a status.
func (x *exchange) passOn(f *failure) *openai.Error {
	if f.status != 0 && x.out.send(f.status, x.reply.fields, x.held) {
		return nil
	}
	return f.err
}

// A stuckSignal cancels the current attempt, even if it is raised before the attempt has started.
type stuckSignal struct {
	mu     sync.Mutex
	raised bool
	cancel context.CancelCauseFunc
}

func (s *stuckSignal) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.raised, s.cancel = false, nil
}

func (s *stuckSignal) notify(cancel context.CancelCauseFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel = cancel; s.raised {
		cancel(errFrozen)
	}
}

func (s *stuckSignal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised = true; s.cancel != nil {
		s.cancel(errFrozen)
	}
}
