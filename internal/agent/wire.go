//go:build linux

package agent

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	mostMessage = 16 << 20
	// longestStall is how long a client may leave a stream unread, holding up its source, before it is cut off.
	longestStall = 5 * time.Minute
	// lastFrame flags the frame that ends a stream and carries its error.
	lastFrame = 2
)

// object is a JSON object for an answer.
type object = map[string]any

// A route returns an error only if it has written nothing.
type route func(http.ResponseWriter, *http.Request) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := serve(w, r); err != nil {
		f := classify(err)
		writeJSON(w, f.status, object{"code": f.status, "message": f.message})
	}
}

func readJSON(r *http.Request, into any) error {
	body, err := io.ReadAll(io.LimitReader(r.Body, mostMessage+1))
	if err != nil {
		return invalid.errorf("cannot read the request: %v", err)
	}
	if len(body) > mostMessage {
		return errTooLarge
	}
	return decode(body, into)
}

var errTooLarge = failure{invalid, "the message is larger than 16 MiB"}

func decode(message []byte, into any) error {
	if err := json.Unmarshal(message, into); err != nil {
		return invalid.errorf("the request is not the JSON that this call takes: %v", err)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has gone
}

func noContent(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// unary serves a call of Connect's protocol with one message each way.
func unary[Request any](call func(*http.Request, Request) (object, error)) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		r, cancel := withTimeout(r)
		defer cancel()
		var request Request
		var answer object
		err := readJSON(r, &request)
		if err == nil {
			answer, err = call(r, request)
		}
		if err != nil {
			f := classify(err)
			writeJSON(w, f.status, object{"code": f.code, "message": f.message})
			return nil
		}
		writeJSON(w, http.StatusOK, answer)
		return nil
	}
}

// streaming serves a call of Connect's protocol whose messages come in frames, and hands it the first.
func streaming[Request any](call func(stream, *http.Request, Request) error) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/connect+json") {
			return invalid.errorf("this call takes application/connect+json")
		}
		r, cancel := withTimeout(r)
		defer cancel()
		w.Header().Set("Content-Type", "application/connect+json")
		var request Request
		err := readFrame(r.Body, &request)
		if errors.Is(err, io.EOF) {
			err = invalid.errorf("the request has no message")
		}
		if err == nil {
			err = call(stream{w}, r, request)
		}
		end := object{}
		if err != nil {
			f := classify(err)
			end["error"] = object{"code": f.code, "message": f.message}
		}
		_ = stream{w}.frame(lastFrame, end) // the client has gone
		return nil
	}
}

func withTimeout(r *http.Request) (*http.Request, context.CancelFunc) {
	timeout := headerDuration(r, "Connect-Timeout-Ms", time.Millisecond)
	if timeout == 0 {
		return r, func() {}
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	return r.WithContext(ctx), cancel
}

// headerDuration returns zero for a header that is absent, or no count of units that fits 32 bits.
func headerDuration(r *http.Request, name string, unit time.Duration) time.Duration {
	n, err := strconv.ParseUint(r.Header.Get(name), 10, 32)
	if err != nil {
		return 0
	}
	return time.Duration(n) * unit
}

// readFrame returns io.EOF only between frames.
func readFrame(from io.Reader, into any) error {
	var head [5]byte
	if _, err := io.ReadFull(from, head[:]); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return invalid.errorf("cannot read a frame: %v", err)
	}
	size := int64(binary.BigEndian.Uint32(head[1:]))
	if head[0] != 0 {
		return invalid.errorf("a frame has the flags %d, but only plain frames are supported", head[0])
	}
	if size > mostMessage {
		return errTooLarge
	}
	message, err := io.ReadAll(io.LimitReader(from, size))
	if err != nil || int64(len(message)) < size {
		return invalid.errorf("a frame ends after %d of its %d bytes", len(message), size)
	}
	return decode(message, into)
}

// A stream is an answer whose parts are sent at once.
type stream struct{ w http.ResponseWriter }

func (s stream) send(message object) error { return s.frame(0, message) }

func (s stream) frame(flags byte, message object) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return s.write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(body))), body...))
}

func (s stream) write(part []byte) error {
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(longestStall))
	if _, err := s.w.Write(part); err != nil {
		return err
	}
	return control.Flush()
}

// relay sends the messages until their channel is closed, and a ping whenever the client's interval passes in silence.
func (s stream) relay(r *http.Request, messages <-chan object, ping object) error {
	interval := headerDuration(r, "Keepalive-Ping-Interval", time.Second)
	for {
		var silence <-chan time.Time
		if interval > 0 {
			silence = time.After(interval)
		}
		message, open := ping, true
		select {
		case message, open = <-messages:
		case <-silence:
		case <-r.Context().Done():
			return r.Context().Err()
		}
		if !open {
			return nil
		}
		if err := s.send(message); err != nil {
			return err
		}
	}
}
