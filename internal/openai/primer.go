package openai

import (
	"bytes"
	"slices"
)

// Primer returns a body with the same prompt that asks for one token, unstreamed and unstored, so that an engine
// computes the prompt and little else. It is a copy, in which every other member keeps its bytes and its order.
func (r *Request) Primer(route *Route, edits Edits) []byte {
	body := slices.Concat(r.Body(nil, edits)...)
	primer := append(make([]byte, 0, len(body)+len(oneResponseToken)), '{')
	c := cursor{data: body}
	for raw := range c.members {
		start := c.keyAt
		c.skip()
		if key, _ := unescape(raw); !shapesAnswer(key) {
			primer = append(append(primer, body[start:c.pos]...), ',')
		}
	}
	if route.Stores {
		return append(primer, oneResponseToken...)
	}
	return append(primer, oneToken...)
}

const (
	oneToken         = `"max_tokens":1}`
	oneResponseToken = `"max_output_tokens":1,"store":false}`
)

func shapesAnswer(key []byte) bool {
	switch string(key) {
	case "stream", "stream_options", "store", "max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict", "min_tokens":
		return true
	}
	return false
}

// Several reports whether the request is more than one sequence: it has several prompts, or asks for several answers.
func (r *Request) Several() bool {
	last := r.prompt.lastEntry
	return r.forks || r.prompt.entries > 1 && r.answer.prompt.holds(last) && !isDigit(r.body[last])
}

// Movable reports whether the prompt's cache is all that the answer needs of it, so that it may be computed elsewhere.
func (r *Request) Movable(route *Route) bool {
	return route.Generates && !r.Several() && !r.readsPrompt && !r.Background && r.PreviousResponse == ""
}

func (r *Request) noteShape(key, value []byte) {
	isSet := func(neutral string) bool { return !isEmpty(value) && string(value) != neutral }
	switch string(key) {
	case "n", "n_cmpl", "best_of":
		r.forks = r.forks || isSet("1")
	case "use_beam_search":
		r.forks = r.forks || isSet("false")
	case "echo", "prompt_logprobs":
		r.readsPrompt = r.readsPrompt || isSet("false")
	case "cache_prompt":
		r.NoCache = string(value) == "false"
	}
}

// TransferParams returns the kv_transfer_params with which a vLLM's answer tells another where to fetch the prompt, or nil.
func TransferParams(answer []byte) []byte {
	params := member(answer, "kv_transfer_params")
	if !bytes.Equal(member(params, "do_remote_prefill"), jsonTrue) {
		return nil
	}
	return params
}
