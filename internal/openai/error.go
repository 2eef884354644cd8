package openai

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// An Error is a failure that the gateway reports itself, in OpenAI's shape.
type Error struct {
	Status int
	// Code names the cause for programs and metrics, and Message for people.
	Code, Message string
	// Quote is a backend's own words. They may repeat the prompt, so they go to the client and to no log.
	Quote string
	// RetryAfter is how long a temporary failure is expected to last, or zero.
	RetryAfter time.Duration
}

// Errorf returns an Error with a formatted message.
func Errorf(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Temporary reports whether the same request may succeed shortly.
func (e *Error) Temporary() bool {
	return e.Status == http.StatusTooManyRequests || e.Status == http.StatusServiceUnavailable
}

type errorDetail struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func (e *Error) detail() errorDetail {
	kind := "invalid_request_error"
	if e.Status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if e.Status == http.StatusUnauthorized {
		kind = "authentication_error"
	} else if e.Status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return errorDetail{Message: strings.TrimSpace(e.Message + " " + e.Quote), Type: kind, Code: e.Code}
}

// Body returns the error as a JSON reply.
func (e *Error) Body() []byte { return encode(map[string]any{"error": e.detail()}) }

// Event returns the error as the last event of a stream. The typed form suits the clients of both
// Responses, which read the top level, and Messages, which read the inner object.
func (e *Error) Event(typed bool) []byte {
	if !typed {
		return slices.Concat([]byte("data: "), e.Body(), []byte("\n\n"))
	}
	data := encode(map[string]any{"type": "error", "code": e.Code, "message": e.Message, "error": e.detail()})
	return slices.Concat([]byte("event: error\ndata: "), data, []byte("\n\n"))
}

func encode(v any) []byte {
	data, _ := json.Marshal(v) // only strings, which always encode
	return data
}
