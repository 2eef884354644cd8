package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/headway-gateway/headway/internal/fleet"
)

// A Client calls a running gateway's API.
type Client struct {
	Address string
	Token   string
}

// Replicas lists the replicas.
func (c Client) Replicas(ctx context.Context) (list ReplicaList, err error) {
	err = c.call(ctx, http.MethodGet, ReplicasPath, nil, &list)
	return list, err
}

// Add adds a replica.
func (c Client) Add(ctx context.Context, replica NewReplica) (status fleet.Status, err error) {
	err = c.call(ctx, http.MethodPost, ReplicasPath, replica, &status)
	return status, err
}

// Remove removes the replica of that name or URL.
func (c Client) Remove(ctx context.Context, name string) (status fleet.Status, err error) {
	err = c.call(ctx, http.MethodDelete, ReplicasPath+"/"+url.PathEscape(name), nil, &status)
	return status, err
}

func (c Client) call(ctx context.Context, method, path string, body, answer any) error {
	const maxAnswerBytes = 64 << 20
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // only strings
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.Address+path, bytes.NewReader(text))
	if err != nil {
		return fmt.Errorf("%q is not an address such as 127.0.0.1:9090", c.Address)
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("no gateway answers on the admin port %s: %w", c.Address, err)
	}
	defer func() { _ = response.Body.Close() }()

	decoder := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode == http.StatusOK {
		return decoder.Decode(answer)
	}
	var failure struct{ Error struct{ Message string } }
	if decoder.Decode(&failure) != nil || failure.Error.Message == "" {
		return fmt.Errorf("%s answered %s; is it a gateway's admin port?", c.Address, response.Status)
	}
	return errors.New(failure.Error.Message)
}
