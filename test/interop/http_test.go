//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	replicaHeader  = "X-Headway-Replica"
	errorBodyLimit = 4096
)

type object = map[string]any

var httpClient = &http.Client{
	Timeout: 2 * time.Minute,
	// Go repeats some requests on a stale connection, which could hide a failure.
	Transport: &http.Transport{DisableKeepAlives: true},
}

// A statusError is a reply with any status but 200.
type statusError struct {
	status    int
	requestID string
	text      string
}

func (e *statusError) Error() string { return e.text }

// refusalIn returns the zero value if err is not about a status.
func refusalIn(err error) statusError {
	if refusal, ok := errors.AsType[*statusError](err); ok {
		return *refusal
	}
	return statusError{}
}

// A sender makes requests, with its key if it has one. The zero value uses httpClient.
type sender struct {
	key    string
	client *http.Client
}

func send(ctx context.Context, method, url string, body object) (*http.Response, error) {
	return sender{}.send(ctx, method, url, body)
}

func exchangeJSON(method, url string, body object, reply any) (http.Header, error) {
	return sender{}.exchangeJSON(method, url, body, reply)
}

// send makes a request with body as JSON.
func (s sender) send(ctx context.Context, method, url string, body object) (*http.Response, error) {
	var payload []byte
	if body != nil {
		var err error
		if payload, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if s.key != "" {
		request.Header.Set("Authorization", "Bearer "+s.key)
	}
	response, err := cmp.Or(s.client, httpClient).Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer func() { _ = response.Body.Close() }()
		text, _ := io.ReadAll(io.LimitReader(response.Body, errorBodyLimit))
		return nil, &statusError{response.StatusCode, response.Header.Get("X-Headway-Request-Id"), fmt.Sprintf("%s %s: %s: %s", method, url, response.Status, text)}
	}
	return response, nil
}

// exchangeJSON is also used in clean-ups, where a test's context has already ended.
func (s sender) exchangeJSON(method, url string, body object, reply any) (http.Header, error) {
	response, err := s.send(context.Background(), method, url, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return response.Header, json.NewDecoder(response.Body).Decode(reply)
}

// readEvents calls handle with the data of each server-sent event.
// It returns an error if the connection was aborted.
func readEvents(body io.Reader, handle func(data []byte) error) error {
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			if err := handle(bytes.TrimSpace(data)); err != nil {
				return err
			}
		}
	}
	return lines.Err()
}
