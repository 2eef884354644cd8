package openai

import (
	"bytes"
	"strconv"
)

// completionsDefaultLimit is what vLLM and SGLang allow a completion that names no limit.
const completionsDefaultLimit = 16

// answerFields are the places of the top-level values that a continuation changes.
type answerFields struct {
	messages, prompt                span
	continueFinal, generationPrompt span
	minTokens                       span
	limits                          [3]span // the one that engines prefer comes first
	// unsafe is set by a field under which the text alone does not say how the answer goes on.
	unsafe bool
}

func (a *answerFields) note(key, body []byte, at span) {
	var place *span
	switch string(key) {
	case "messages":
		place = &a.messages
	case "prompt":
		place = &a.prompt
	case "continue_final_message":
		place = &a.continueFinal
	case "add_generation_prompt":
		place = &a.generationPrompt
	case "min_tokens":
		place = &a.minTokens
	case "n_predict":
		place = &a.limits[0]
	case "max_completion_tokens":
		place = &a.limits[1]
	case "max_tokens":
		place = &a.limits[2]
	default:
		a.unsafe = a.unsafe || barsContinuing(key, at.of(body))
		return
	}
	a.unsafe = a.unsafe || place.found()
	*place = at
}

func barsContinuing(key, value []byte) bool {
	if isEmpty(value) {
		return false
	}
	switch string(key) {
	case "n", "n_cmpl", "best_of":
		return string(value) != "1"
	case "tool_choice", "function_call":
		return string(value) != `"auto"` && string(value) != `"none"`
	case "response_format":
		return string(member(value, "type")) != `"text"`
	case "modalities":
		return string(bytes.Trim(value, "[] \t\r\n")) != `"text"`
	case "include_reasoning": // hidden reasoning is missing from the text
		return string(value) != "true"
	case "logprobs": // those of completions, asked for by a number, hold offsets into the text
		return isDigit(value[0])
	case "grammar", "json_schema", "regex", "ebnf", "structured_outputs", "structural_tag":
		return true // a grammar would start over
	case "echo", "suffix", "use_beam_search", "audio", "prompt_embeds", "input_ids", "session_params",
		"truncate_prompt_tokens", "prompt_logprobs", "return_token_ids", "response_fields",
		"logits_processors", "custom_logit_processor",
		// With these, the start of a stop string may have been sent, and the next replica would miss it.
		"include_stop_str_in_output", "no_stop_trim", "stop_regex":
		return string(value) != "false"
	}
	return bytes.HasPrefix(key, []byte("guided_"))
}

// member returns the value of an object's member, or nil.
func member(object []byte, name string) []byte {
	return memberAt(cursor{data: object}, name).of(object)
}

func memberAt(c cursor, name string) (at span) {
	for key := range c.members {
		if string(key) == name {
			at = spanOf(&c)
		}
	}
	return at
}

// Continuable reports whether the rest of this request's answer can be asked for from its text so far.
func (r *Request) Continuable(route *Route) bool {
	a := &r.answer
	if !route.Continues || !r.Stream || a.unsafe || a.messages.found() != (route.Name == "chat") {
		return false
	}
	for _, at := range [...]span{a.limits[0], a.limits[1], a.limits[2], a.minTokens} {
		if value := at.of(r.body); len(value) > 0 && value[0] == '"' { // engines read "5" as 5
			return false
		}
	}
	_, _, ok := r.joint()
	return ok
}

// joint finds where an answer's text goes: inside a string that it extends, or after the last message.
func (r *Request) joint() (at int, extends, ok bool) {
	a := &r.answer
	last := cursor{data: r.body, pos: r.prompt.lastEntry}
	switch {
	case a.messages.found() == a.prompt.found():
		return 0, false, false
	case a.prompt.found() && r.body[a.prompt.start] == '"':
		return a.prompt.end - 1, true, true
	case a.prompt.found():
		ok = r.body[a.prompt.start] == '[' && r.prompt.entries == 1 && a.prompt.holds(last.pos) && last.peek() == '"'
		return spanOf(&last).end - 1, true, ok
	case r.prompt.entries == 0 || !a.messages.holds(last.pos):
		return 0, false, false
	}

	role, _ := unescape(memberAt(last, "role").of(r.body))
	flag := string(a.continueFinal.of(r.body))
	if string(role) != `"assistant"` {
		ok = len(role) > 0 && (flag == "" || flag == "false" || flag == "null") && string(a.generationPrompt.of(r.body)) != "false"
		return a.messages.end - 1, false, ok
	}
	// Without the flag llama.cpp continues a last assistant message, and vLLM answers it. And if it
	// ends in white space, only the template knows whether the model saw that.
	content := memberAt(last, "content")
	text := content.of(r.body)
	ok = flag == "true" && len(text) >= 2 && text[0] == '"' && trailingSpace(text[1:len(text)-1]) == 0
	return content.end - 1, true, ok
}

func (s span) holds(at int) bool { return s.start <= at && at < s.end }

// continuation appends the splices that ask for the rest of t.
func (r *Request) continuation(splices []splice, t *Transcript) []splice {
	at, extends, ok := r.joint()
	if !ok || t.kept == 0 || t.forgotten {
		return splices
	}
	a, text := &r.answer, t.text[:t.kept:t.kept]
	if extends {
		splices = append(splices, insert(at, text))
	} else {
		splices = append(splices, insert(at, []byte(`,{"role":"assistant","content":"`)), insert(at, text), insert(at, []byte(`"}`)))
	}
	if a.messages.found() {
		splices = append(splices,
			r.set("continue_final_message", a.continueFinal, jsonTrue),
			r.set("add_generation_prompt", a.generationPrompt, []byte("false")))
	}

	lowered := func(limit, floor int) []byte {
		return strconv.AppendInt(nil, int64(max(limit-t.keptTokens, floor)), 10)
	}
	for _, at := range a.limits {
		if limit := r.countAt(at); limit > 0 {
			splices = append(splices, splice{at, lowered(limit, 1)})
		}
	}
	if least := r.countAt(a.minTokens); least > 0 {
		splices = append(splices, splice{a.minTokens, lowered(least, 0)})
	}
	if r.hasDefaultLimit(t) {
		splices = append(splices, r.set("max_tokens", span{}, lowered(completionsDefaultLimit, 1)))
	}
	return splices
}

func (r *Request) countAt(at span) int {
	c := cursor{data: at.of(r.body)}
	return c.count()
}

// hasDefaultLimit tells the engines apart by their events: llama.cpp and Ollama, which have no
// default limit, are the ones that put a fingerprint on each.
func (r *Request) hasDefaultLimit(t *Transcript) bool {
	return r.answer.prompt.found() && r.answer.limits == [3]span{} && !t.fingerprinted && t.tokens <= completionsDefaultLimit
}

// tokenLimit returns zero if the answer has no limit that the gateway knows of.
func (r *Request) tokenLimit(t *Transcript) int {
	if r.hasDefaultLimit(t) {
		return completionsDefaultLimit
	}
	for _, at := range r.answer.limits {
		if value := at.of(r.body); len(value) > 0 && string(value) != "null" {
			return r.countAt(at)
		}
	}
	return 0
}
