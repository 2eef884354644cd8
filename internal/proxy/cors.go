package proxy

import (
	"bytes"
	"net/http"

	"github.com/headway-gateway/headway/internal/openai"
)

var (
	varyOrigin    = newField("Vary", "Origin")
	exposedFields = newField("Access-Control-Expose-Headers", "*")
)

// allowedOrigin returns the request's origin if CORS allows it, and else nil.
func (x *exchange) allowedOrigin() []byte {
	for _, allowed := range x.config.CORS.Origins {
		if origin := x.header.get("Origin"); allowed == "*" || bytes.EqualFold(origin, []byte(allowed)) {
			return origin
		}
	}
	return nil
}

func (x *exchange) appendCORS(fields []field) []field {
	if len(x.config.CORS.Origins) > 0 {
		fields = append(fields, varyOrigin)
	}
	if origin := x.allowedOrigin(); origin != nil {
		fields = append(fields, newField("Access-Control-Allow-Origin", string(origin)), exposedFields)
	}
	return fields
}

// isForged reports whether a page of some other origin has posted in one of the ways that a browser
// allows without asking first. The page could not read the answer, but the request would run.
func (x *exchange) isForged() bool {
	return x.method == http.MethodPost && !hasPrefixFold(x.header.get("Content-Type"), "application/json") &&
		x.header.get("Origin") != nil && x.allowedOrigin() == nil && string(x.header.get("Sec-Fetch-Site")) != "same-origin"
}

func (x *exchange) errOrigin() *openai.Error {
	return openai.Errorf(http.StatusForbidden, "origin_not_allowed", "The origin %.200q is not listed in cors.origins.", x.header.get("Origin"))
}

func (x *exchange) answerPreflight() *openai.Error {
	x.record.Route = "preflight"
	if x.allowedOrigin() == nil {
		return x.errOrigin()
	}
	x.out.send(http.StatusNoContent, []field{
		newField("Access-Control-Allow-Methods", "GET, POST, DELETE"),
		newField("Access-Control-Allow-Headers", string(x.header.get("Access-Control-Request-Headers"))),
		newField("Access-Control-Max-Age", "7200"),
	}, nil)
	return nil
}
