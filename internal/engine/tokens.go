package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// ErrNoTokens means that this engine cannot tokenize such a request, whatever its state.
var ErrNoTokens = errors.New("the engine has no route that tokenizes such a request")

// Tokenize returns the prompt's tokens as the engine would compute them for a request with that path and body.
// vLLM renders a whole request if it runs with --enable-scale-out. The plain tokenizer knows fewer routes and fields.
func (c *Client) Tokenize(ctx context.Context, kind Kind, path string, body []byte) ([]uint32, error) {
	const askAgainAfter = 10 * time.Minute
	if path == "/v1/completions" {
		var given struct{ Prompt []uint32 }
		if json.Unmarshal(body, &given) == nil {
			return given.Prompt, nil
		}
	}
	plain := path == "/v1/chat/completions" || path == "/v1/completions"
	if refused := c.renderRefused.Load(); kind == VLLM && (refused == nil || time.Since(*refused) > askAgainAfter) {
		tokens, err := c.tokensFrom(ctx, path+"/render", body)
		if !NoSuchRoute(err) && !wantsKey(err) {
			return tokens, err
		} else if plain || wantsKey(err) { // or else only that route is missing
			c.renderRefused.Store(new(time.Now()))
		}
	}
	if !plain {
		return nil, ErrNoTokens
	}
	return c.tokensFrom(ctx, "/tokenize", unstreamed(body))
}

// unstreamed is for SGLang, whose tokenizer refuses a request for a stream. Keys within values keep their order.
func unstreamed(body []byte) []byte {
	var fields map[string]json.RawMessage
	if !bytes.Contains(body, []byte(`"stream"`)) || json.Unmarshal(body, &fields) != nil {
		return body
	}
	delete(fields, "stream")
	delete(fields, "stream_options")
	body, _ = json.Marshal(fields) // they have just been read
	return body
}

func (c *Client) tokensFrom(ctx context.Context, path string, body []byte) ([]uint32, error) {
	reply, err := c.Post(ctx, path, body)
	if err != nil {
		return nil, err
	}
	var prompts []struct {
		Tokens   []uint32 `json:"tokens"`
		Rendered []uint32 `json:"token_ids"`
	}
	if !bytes.HasPrefix(reply, []byte("[")) { // completions are rendered as a list
		reply = fmt.Appendf(nil, "[%s]", reply)
	}
	if json.Unmarshal(reply, &prompts) != nil || len(prompts) != 1 {
		return nil, fmt.Errorf("%s did not answer with the tokens of one prompt", path)
	}
	return append(prompts[0].Tokens, prompts[0].Rendered...), nil
}
