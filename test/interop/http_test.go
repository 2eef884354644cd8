//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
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

// send makes a request with body as JSON. Any status but 200 is an error.
func send(ctx context.Context, method, url string, body object) (*http.Response, error) {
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
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer func() { _ = response.Body.Close() }()
		text, _ := io.ReadAll(io.LimitReader(response.Body, errorBodyLimit))
		return nil, fmt.Errorf("%s %s: %s: %s", method, url, response.Status, text)
	}
	return response, nil
}

// exchangeJSON is also used in clean-ups, where a test's context has already ended.
func exchangeJSON(method, url string, body object, reply any) (http.Header, error) {
	response, err := send(context.Background(), method, url, body)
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
