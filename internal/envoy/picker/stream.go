package picker

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"

	extproc "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	envoytype "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/internal/proxy"
	"github.com/headway-gateway/headway/internal/upstream"
)

// pieceBytes keeps a message under the 64 KiB that some proxies take.
const pieceBytes = 62000

var (
	errOutOfOrder = errors.New("the proxy sent a message out of order")
	errKeyed      = openai.Errorf(http.StatusInternalServerError, "picker_misconfigured",
		"The chosen replica needs a key, which the picker gives only to a proxy that has envoy.token or a client certificate.")
)

// A stream is the proxy.Carrier of one request.
type stream struct {
	call  extproc.ExternalProcessor_ProcessServer
	inbox chan *extproc.ProcessingRequest
	// managed is set for an Envoy that this gateway configures.
	managed, trusted bool
	path             string
	request, reply   direction
	// piece is the part of the reply that waits for Pass.
	piece     []byte
	owesPiece bool
}

// A direction is how far one body has come.
type direction struct {
	// In duplex mode the proxy keeps no copy, so all of the body must be handed back.
	duplex bool
	// begun is set once a body is known to follow the head, and trailed if trailers have ended it.
	begun, ended, trailed bool
}

// receive is apart so that waits can be given up, and so that a client who leaves the queue is noticed.
func (s *stream) receive(ctx context.Context, gone context.CancelCauseFunc) {
	for {
		message, err := s.call.Recv()
		if err != nil {
			gone(err)
			return
		}
		select {
		case s.inbox <- message:
		case <-ctx.Done():
			return
		}
	}
}

func (s *stream) next(ctx context.Context) (*extproc.ProcessingRequest, error) {
	select {
	case message := <-s.inbox:
		return message, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (s *stream) RequestPiece(ctx context.Context) (data []byte, last bool, err error) {
	r := &s.request
	if r.ended {
		return nil, true, nil
	} else if !r.begun && !r.duplex { // the body comes only once the head has been answered
		if err := s.call.Send(requestHead(nil)); err != nil {
			return nil, false, err
		}
	}
	r.begun = true
	message, err := s.next(ctx)
	if err != nil {
		return nil, false, err
	}
	if own := message.GetResponseHeaders(); own != nil { // the proxy has refused the request by itself
		_, pseudo := readHeaders(own.GetHeaders())
		status, _ := strconv.Atoi(pseudo[":status"])
		return nil, false, openai.Errorf(status, "envoy_failed", "Envoy has refused the request: %s.", http.StatusText(status))
	}
	body := message.GetRequestBody()
	if r.trailed = message.GetRequestTrailers() != nil; body == nil && !r.trailed {
		return nil, false, errOutOfOrder
	}
	r.ended = r.trailed || !r.duplex || body.GetEndOfStream()
	return body.GetBody(), r.ended, nil
}

func (s *stream) Send(order proxy.Order) error {
	if order.Key != "" && !s.trusted {
		return errKeyed
	}
	for _, message := range s.forwarding(order) {
		if err := s.call.Send(message); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) ReplyHead(ctx context.Context) (proxy.Reply, error) {
	message, err := s.next(ctx)
	if message.GetRequestTrailers() != nil { // after a buffered body
		_ = s.call.Send(requestTrailers) // a failure shows below
		message, err = s.next(ctx)
	}
	if err != nil {
		return proxy.Reply{}, err
	} else if message.GetResponseHeaders() == nil {
		return proxy.Reply{}, errOutOfOrder
	}
	fields, pseudo := readHeaders(message.GetResponseHeaders().GetHeaders())
	reply := proxy.Reply{Head: upstream.Head{Fields: fields}, Served: metadataOf(message, Namespace)[ServedKey].GetStringValue()}
	reply.Status, _ = strconv.Atoi(pseudo[":status"])
	reply.Tries, _ = strconv.Atoi(string(reply.Get("X-Envoy-Attempt-Count")))
	s.reply.ended = message.GetResponseHeaders().GetEndOfStream()
	return reply, nil
}

// forwarding returns the messages that let the request go on.
func (s *stream) forwarding(order proxy.Order) (messages []*extproc.ProcessingResponse) {
	common := &extproc.CommonResponse{HeaderMutation: s.mutationFor(order), ClearRouteCache: !s.managed}
	defer func() { messages[0].DynamicMetadata = s.metadataFor(order) }()
	switch r := s.request; {
	case !r.begun:
		return append(messages, requestHead(common))
	case !r.duplex:
		if order.Edited {
			common.BodyMutation = replacement(slices.Concat(order.Body...))
		}
		return append(messages, requestBody(common))
	}
	messages = append(messages, requestHead(common))
	for _, piece := range handBack(order.Body, !s.request.trailed) {
		messages = append(messages, requestBody(piece))
	}
	if s.request.trailed {
		messages = append(messages, requestTrailers)
	}
	return messages
}

func (s *stream) Begin(edit proxy.Edit) error {
	return s.call.Send(replyHead(&extproc.CommonResponse{HeaderMutation: mutationOf(edit)}))
}

func (s *stream) ReplyPiece(ctx context.Context) (data []byte, last bool, err error) {
	r := &s.reply
	if r.ended {
		return nil, true, nil
	}
	message, err := s.next(ctx)
	if err != nil {
		return nil, false, err
	}
	body := message.GetResponseBody()
	if r.trailed = message.GetResponseTrailers() != nil; body == nil && !r.trailed {
		return nil, false, errOutOfOrder
	}
	s.piece, s.owesPiece, r.ended = body.GetBody(), true, r.trailed || body.GetEndOfStream()
	return s.piece, r.ended, nil
}

func (s *stream) Pass(data []byte) (err error) {
	r := s.reply
	switch {
	case r.duplex && (len(data) > 0 || r.ended && s.owesPiece):
		for _, piece := range handBack([][]byte{data}, r.ended && !r.trailed) {
			err = s.call.Send(replyBody(piece))
		}
	case r.duplex || r.trailed || !s.owesPiece:
	case bytes.Equal(data, s.piece):
		err = s.call.Send(unchangedPiece)
	default:
		err = s.call.Send(replyBody(&extproc.CommonResponse{BodyMutation: replacement(data)}))
	}
	if r.trailed && s.owesPiece {
		err = s.call.Send(replyTrailers)
	}
	s.piece, s.owesPiece = nil, false
	return err
}

func (s *stream) Answer(status int, fields []upstream.Field, body []byte) {
	if _, known := envoytype.StatusCode_name[int32(status)]; !known { // Envoy would take the message for a failure of the picker
		status = http.StatusBadRequest
	}
	_ = s.call.Send(&extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_ImmediateResponse{ImmediateResponse: &extproc.ImmediateResponse{
		Status: &envoytype.HttpStatus{Code: envoytype.StatusCode(status)}, Headers: mutationOf(proxy.Edit{Set: fields}), Body: body,
	}}}) // it fails only if the request is gone
}

func (s *stream) refuse(e *openai.Error) error {
	s.Answer(e.Status, []upstream.Field{newField("content-type", "application/json")}, e.Body())
	return nil
}
