package proxy

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/internal/upstream"
)

type field = upstream.Field

func newField(name, value string) field { return field{Name: []byte(name), Value: []byte(value)} }

var (
	jsonType    = newField("Content-Type", "application/json")
	eventsType  = newField("Content-Type", "text/event-stream")
	noCache     = newField("Cache-Control", "no-cache")
	noBuffering = newField("X-Accel-Buffering", "no") // for an nginx in front
	wantsKey    = newField("WWW-Authenticate", "Bearer")

	requestIDName = []byte("X-Headway-Request-Id")
	replicaName   = []byte("X-Headway-Replica")
	predictedName = []byte("X-Headway-Predicted-Ttft-Ms")
)

// A header is a copy of some fields.
type header struct {
	fields []field
	text   []byte
}

func (h *header) emptied() header { return header{h.fields[:0], h.text[:0]} }

func (h *header) get(name string) []byte { return (&upstream.Head{Fields: h.fields}).Get(name) }

// first returns the value of the first of those names that it has.
func (h *header) first(names []string) []byte {
	for _, name := range names {
		if value := h.get(name); value != nil {
			return value
		}
	}
	return nil
}

func (h *header) addAll(fields []field) {
	for _, f := range fields {
		h.add(f.Name, f.Value)
	}
}

func (h *header) add(name, value []byte) {
	start := len(h.text)
	h.text = append(append(h.text, name...), value...)
	h.fields = append(h.fields, field{Name: h.text[start : start+len(name)], Value: h.text[start+len(name):]})
}

// hopFields belong to one connection, or to a framing that the gateway does afresh.
var hopFields = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization",
	"TE", "Trailer", "Transfer-Encoding", "Upgrade", "Content-Length",
}

// droppedFromRequests are settled by the gateway, or make an engine's sidecar dial an address.
var droppedFromRequests = []string{
	"Host", "Expect", "Accept-Encoding", "Content-Encoding", "X-Prefiller-Host-Port", "X-Kv-Cache-Source-Host-Port",
}

// wellFormed keeps out what a backend might read as a different request.
func (x *exchange) wellFormed() bool {
	return !strings.ContainsFunc(x.target, func(r rune) bool { return r <= ' ' || r == 0x7f }) &&
		!slices.ContainsFunc(x.header.fields, func(f field) bool { return !f.Valid() })
}

// connectionTokens returns the names of further fields that belong to the connection.
func connectionTokens(fields []field) (list []byte) {
	for _, f := range fields {
		if f.Is("Connection") && !bytes.EqualFold(f.Value, []byte("keep-alive")) {
			list = append(append(list, f.Value...), ',')
		}
	}
	return list
}

func isEndToEnd(f field, connection []byte) bool {
	return !f.IsAny(hopFields) && !hasPrefixFold(f.Name, "X-Headway-") &&
		(connection == nil || !upstream.HasToken(connection, f.Name))
}

// writeRequest lays the request for one backend out in x.parts.
func (x *exchange) writeRequest(target upstream.Target, edits openai.Edits) {
	head := append(x.head[:0], x.method...)
	head = append(append(append(head, ' '), target.Prefix...), x.target...)
	head = append(append(head, " HTTP/1.1\r\nHost: "...), target.Host...)

	connection, originAllowed := connectionTokens(x.header.fields), x.allowedOrigin() != nil
	for _, f := range x.header.fields {
		switch {
		case !isEndToEnd(f, connection) || f.IsAny(droppedFromRequests):
		case (target.Key != "" || x.caller.Tenant != nil) && f.IsAny(keyFields):
		case x.caller.Tenant != nil && (f.IsAny(objectiveFields) || f.IsAny(fairnessFields)): // or a picker behind us would obey them
		case x.replacesTraceField(f):
		case originAllowed && f.Is("Origin"): // or the engine applies its own list too
		default:
			head = append(append(append(append(head, "\r\n"...), f.Name...), ": "...), f.Value...)
		}
	}
	if target.Key != "" {
		head = append(append(head, "\r\nAuthorization: Bearer "...), target.Key...)
	}
	if x.trace != nil {
		head = append(append(head, "\r\nTraceparent: "...), x.trace.Attempt()...)
	}

	x.parts = x.request.Body(append(x.parts[:0], nil), edits)
	if x.method == http.MethodPost {
		length := 0
		for _, part := range x.parts {
			length += len(part)
		}
		head = strconv.AppendInt(append(head, "\r\nContent-Length: "...), int64(length), 10)
	}
	x.head = append(head, "\r\nAccept-Encoding: identity\r\n\r\n"...)
	x.parts[0] = x.head
}

// setReplyFields copies a replica's fields into x.reply, since its connection may be reused before they are sent.
func (x *exchange) setReplyFields(fields []field, isEvents bool) {
	x.reply = x.reply.emptied()
	connection := connectionTokens(fields)
	for _, f := range fields {
		// CORS is the gateway's to decide; engines tend to allow everyone.
		if isEndToEnd(f, connection) && !hasPrefixFold(f.Name, "Access-Control-") && !f.Is("Date") && !f.Is("X-Accel-Buffering") {
			x.reply.add(f.Name, f.Value)
		}
	}
	if isEvents {
		x.reply.add(noBuffering.Name, noBuffering.Value)
	}
	var number [24]byte
	x.reply.add(replicaName, []byte(x.record.Replica))
	x.reply.add(predictedName, strconv.AppendInt(number[:0], max(x.record.Predicted.Milliseconds(), 1), 10))
}

// ownFields returns what every reply gets.
func (x *exchange) ownFields() []field {
	return x.appendCORS([]field{{Name: requestIDName, Value: []byte(x.record.ID)}})
}

func hasPrefixFold(value []byte, prefix string) bool {
	return len(value) >= len(prefix) && bytes.EqualFold(value[:len(prefix)], []byte(prefix))
}
