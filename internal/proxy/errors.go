package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/headway-gateway/headway/internal/dispatch"
	"github.com/headway-gateway/headway/internal/openai"
)

// statusClientGone is nginx's status for a client that left. It appears only in logs and metrics.
const statusClientGone = 499

var (
	errClientGone   = openai.Errorf(statusClientGone, "client_gone", "The client closed the connection.")
	errShuttingDown = openai.Errorf(http.StatusServiceUnavailable, "shutting_down", "The gateway is shutting down.")
	errFrozen       = openai.Errorf(http.StatusServiceUnavailable, "replica_frozen", "Nothing advances on the replica that had the request.")
	errInternal     = openai.Errorf(http.StatusInternalServerError, "internal_error", "The gateway hit a bug on this request. Its log has the details.")
	errMalformed    = openai.Errorf(http.StatusBadRequest, "invalid_http", "The request's line or one of its headers is not valid HTTP.")
	errNeedsTLS     = openai.Errorf(http.StatusBadRequest, "tls_required", "This port takes only HTTPS.")
	errHeaderSize   = openai.Errorf(http.StatusRequestHeaderFieldsTooLarge, "headers_too_large", "The request's headers are over the limit of 64 KiB.")
)

func (s *Server) errBodyTooLarge() *openai.Error {
	return openai.Errorf(http.StatusRequestEntityTooLarge, "body_too_large",
		"The request body is over the limit of %v (limits.body), counted after any decompression.", s.Config.Limits.Body)
}

func (s *Server) errBodyMemory() *openai.Error {
	return openai.Errorf(http.StatusServiceUnavailable, "body_memory_full",
		"The gateway's %v for request bodies (limits.bodyMemory) are in use. Try again shortly.", s.Config.Limits.BodyMemory)
}

func (s *Server) errSlowSender() *openai.Error {
	return openai.Errorf(http.StatusRequestTimeout, "request_timeout",
		"The request came too slowly: each 64 KiB must arrive within %v (timeouts.read).", s.Config.Timeouts.Read)
}

func errInvalidBody(cause error) *openai.Error {
	return openai.Errorf(http.StatusBadRequest, "invalid_body", "The request body is not valid: %v.", cause)
}

// refusal explains why dispatch gave no lease.
func (x *exchange) refusal(err error) *openai.Error {
	switch {
	case errors.Is(err, dispatch.ErrQueueFull):
		return openai.Errorf(http.StatusTooManyRequests, "queue_full",
			"Every replica is busy, and %d requests are waiting already (limits.queue).", x.Config.Limits.Queue)
	case errors.Is(err, dispatch.ErrQueueTimeout):
		return openai.Errorf(http.StatusServiceUnavailable, "queue_timeout",
			"No replica had room for the request within %v (timeouts.queue).", x.Config.Timeouts.Queue)
	case x.ticket.Owner != nil:
		return openai.Errorf(http.StatusServiceUnavailable, "response_unavailable",
			"The replica that holds the response, %s, is down or has been removed.", x.ticket.Owner.Name())
	}
	return openai.Errorf(http.StatusServiceUnavailable, "no_replica", "No replica that serves %q is up.", x.ticket.Model)
}

// causeOf says why a context has ended. net/http cancels without a cause when its client leaves.
func causeOf(ctx context.Context) *openai.Error {
	if cause, ok := errors.AsType[*openai.Error](context.Cause(ctx)); ok {
		return cause
	}
	return errClientGone
}

func (s *Server) logPanic(id string, panicked any) {
	s.Log.Error("panic", "id", id, "cause", fmt.Sprint(panicked), "stack", string(debug.Stack()))
}
