package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// A Client calls a gateway as the SDKs do. HTTP may be nil.
type Client struct {
	URL, Key string
	HTTP     *http.Client
}

// A Session is one claimed sandbox.
type Session struct {
	Client
	ID, Token string
	// Warm is set if it came from the pool.
	Warm bool
}

// Create claims a sandbox.
func (c Client) Create(ctx context.Context, asked NewSandbox) (Session, error) {
	var made info
	header, err := c.call(ctx, http.MethodPost, "/v2/sandboxes", http.Header{keyHeader: {c.Key}}, asked, &made)
	return Session{Client: c, ID: made.SandboxID, Token: made.Token, Warm: header.Get(warmHeader) == "warm"}, err
}

// Kill destroys it.
func (s Session) Kill(ctx context.Context) error {
	_, err := s.call(ctx, http.MethodDelete, "/sandboxes/"+s.ID, http.Header{keyHeader: {s.Key}}, nil, nil)
	return err
}

// A Command is a program and its arguments. Those of its streams that are nil are empty, or dropped.
type Command struct {
	Args           []string
	Env            map[string]string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

type object = map[string]any

// An event is a frame of a command's stream. The last has an Error, or nothing.
type event struct {
	Event struct {
		Start *struct{ PID int }
		Data  struct{ Stdout, Stderr []byte }
		End   *struct{ ExitCode int }
	}
	Error *struct{ Message string }
}

// Run returns the command's exit status, as a shell would.
func (s Session) Run(ctx context.Context, c Command) (exitCode int, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	start, _ := json.Marshal(object{"process": object{"cmd": c.Args[0], "args": c.Args[1:], "envs": c.Env}, "stdin": c.Stdin != nil})
	header := s.header()
	header.Set("Content-Type", "application/connect+json")
	header.Set("Keepalive-Ping-Interval", "30")
	response, err := s.send(ctx, http.MethodPost, "/process.Process/Start", header, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))), start...))
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	for {
		frame, err := readEvent(response.Body)
		switch e := frame.Event; {
		case err != nil:
			return 0, s.whyCutOff(ctx)
		case frame.Error != nil:
			return 0, fmt.Errorf("the sandbox says %.400q", frame.Error.Message)
		case e.End != nil:
			return e.End.ExitCode, nil
		case e.Start != nil && c.Stdin != nil:
			go func(from io.Reader) {
				if err := s.feed(ctx, e.Start.PID, from); err != nil {
					cancel(err)
				}
			}(c.Stdin)
			c.Stdin = nil
		default:
			if err := cmp.Or(put(c.Stdout, e.Data.Stdout), put(c.Stderr, e.Data.Stderr)); err != nil {
				return 0, err
			}
		}
	}
}

// whyCutOff asks for a moment, since a stream breaks before its sandbox has been removed.
func (s Session) whyCutOff(ctx context.Context) error {
	for range 20 {
		_, err := s.call(ctx, http.MethodGet, "/sandboxes/"+s.ID, http.Header{keyHeader: {s.Key}}, nil, nil)
		if err != nil {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("the command was cut off: %w", err))
		}
		time.Sleep(100 * time.Millisecond)
	}
	return errors.New("the command was cut off: its output went unread for a minute, or the sandbox was paused")
}

func put(to io.Writer, piece []byte) (err error) {
	if to != nil && len(piece) > 0 {
		_, err = to.Write(piece)
	}
	return err
}

func readEvent(from io.Reader) (e event, _ error) {
	const longest = 4 << 20
	var head [5]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return e, err
	}
	length := binary.BigEndian.Uint32(head[1:])
	if length > longest {
		return e, errors.New("a frame is over 4 MiB")
	}
	frame := make([]byte, length)
	if _, err := io.ReadFull(from, frame); err != nil {
		return e, err
	}
	return e, json.Unmarshal(frame, &e)
}

// feed takes the agent's refusal to mean that the command reads no more, as a pipe's writer would.
func (s Session) feed(ctx context.Context, pid int, from io.Reader) error {
	tell := func(method string, message object) error {
		message["process"] = object{"pid": pid}
		_, err := s.call(ctx, http.MethodPost, "/process.Process/"+method, s.header(), message, nil)
		return err
	}
	var err error
	for piece := make([]byte, 256<<10); err == nil; {
		var n int
		if n, err = from.Read(piece); n > 0 {
			err = cmp.Or(tell("SendInput", object{"input": object{"stdin": piece[:n]}}), err)
		}
	}
	if _, refused := errors.AsType[Error](err); !refused && err != io.EOF { //nolint:errorlint // a wrapped one is a broken call
		return fmt.Errorf("cannot pass on the standard input: %w", err)
	}
	_ = tell("CloseStdin", object{}) // it may have ended
	return nil
}

func (s Session) header() http.Header { return http.Header{idHeader: {s.ID}, tokenHeader: {s.Token}} }

func (c Client) call(ctx context.Context, method, path string, header http.Header, asked, into any) (http.Header, error) {
	var body []byte
	if asked != nil {
		body, _ = json.Marshal(asked)
		header.Set("Content-Type", "application/json")
	}
	response, err := c.send(ctx, method, path, header, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(io.LimitReader(response.Body, mostBodyBytes))
	if err == nil && into != nil {
		err = json.Unmarshal(text, into)
	}
	return response.Header, err
}

func (c Client) send(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.URL, "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok { // whose text would show the id
		return nil, fmt.Errorf("cannot reach the gateway's sandboxes at %s: %w", c.URL, failure.Err)
	} else if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	var said struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 4<<10)).Decode(&said) // else the status must do
	return nil, Error{response.StatusCode, cmp.Or(said.Message, response.Status)}
}
