package engine

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
)

// Chat has the engine answer a short question under a system prompt, which then lies in its cache.
func (c *Client) Chat(ctx context.Context, model, system string) error {
	messages := []map[string]string{{"role": "system", "content": system}, {"role": "user", "content": "Hi"}}
	_, err := c.post(ctx, "/v1/chat/completions", map[string]any{"model": model, "messages": messages, "max_tokens": 1})
	return err
}

// Complete returns how the engine goes on from a prompt, taking the likeliest tokens.
func (c *Client) Complete(ctx context.Context, model, prompt string, tokens int) (string, error) {
	body, err := c.post(ctx, "/v1/completions", map[string]any{"model": model, "prompt": prompt, "max_tokens": tokens, "temperature": 0})
	if err != nil {
		return "", err
	}
	var reply struct{ Choices []struct{ Text string } }
	if json.Unmarshal(body, &reply) != nil || len(reply.Choices) == 0 {
		return "", errors.New("/v1/completions answered with no completion")
	}
	return reply.Choices[0].Text, nil
}

// Sleep has vLLM move its weights to the host's memory, and drop its cache.
func (c *Client) Sleep(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodPost, "/sleep?level=1", nil)
	return err
}

// Wake undoes Sleep.
func (c *Client) Wake(ctx context.Context) error {
	var state struct {
		IsSleeping bool `json:"is_sleeping"`
	}
	_, err := c.call(ctx, http.MethodPost, "/wake_up", nil)
	if err == nil {
		err = c.getJSON(ctx, "/is_sleeping", &state)
	}
	if state.IsSleeping {
		return errors.New("it still sleeps after /wake_up")
	}
	return err
}

func (c *Client) post(ctx context.Context, path string, request map[string]any) ([]byte, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return c.call(ctx, http.MethodPost, path, body)
}
