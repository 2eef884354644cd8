package openai

import (
	"strings"
	"testing"
)

const question = `"messages":[{"role":"user","content":"q"}]`

func TestOnlyPlainTextRequestsAreContinuable(t *testing.T) {
	chat, completions := posts["/v1/chat/completions"], posts["/v1/completions"]
	check := func(route *Route, fields string, want bool) {
		t.Helper()
		if got := scan(t, `{"stream":true,`+fields+`}`).Continuable(route); got != want {
			t.Errorf("%s %s: %v", route.Name, fields, got)
		}
	}
	for _, field := range []string{
		`"n":1`, `"tools":[{}],"tool_choice":"auto"`, `"response_format":{"type":"text"}`, `"echo":false`, `"grammar":""`,
		`"stop":["x"]`, `"logprobs":true`, `"modalities":["text"]`, `"guided_json":null`,
	} {
		check(chat, question+","+field, true)
	}
	for _, field := range []string{
		`"n":2`, `"tool_choice":"required"`, `"tool_choice":{"type":"function"}`, `"response_format":{"type":"json_object"}`,
		`"grammar":"root"`, `"guided_regex":"a"`, `"structured_outputs":{"regex":"a"}`, `"echo":true`, `"use_beam_search":true`,
		`"modalities":["text","audio"]`, `"include_stop_str_in_output":true`, `"n_predict":1,"n_predict":2`, `"max_tokens":"5"`,
		`"add_generation_prompt":false`, `"continue_final_message":true`, `"include_reasoning":false`, `"prompt":"p"`,
	} {
		check(chat, question+","+field, false)
	}
	check(chat, `"messages":[]`, false)
	check(chat, `"messages":[{"role":"assistant","content":"a"}]`, false)
	check(chat, `"messages":[{"role":"assistant","content":"a"}],"continue_final_message":true`, true)
	check(chat, `"messages":[{"role":"assistant","content":"a "}],"continue_final_message":true`, false)
	check(chat, `"messages":[{"role":"assistant","content":[]}],"continue_final_message":true`, false)
	check(posts["/v1/messages"], question, false)
	check(completions, question, false)
	for prompt, want := range map[string]bool{
		`"p"`: true, `["p"]`: true, `["p","q"]`: false, `[1]`: false, `[[1]]`: false, `null`: false, `"p","suffix":"s"`: false, `"p","logprobs":0`: false,
	} {
		check(completions, `"prompt":`+prompt, want)
	}
	if scan(t, "{"+question+"}").Continuable(chat) {
		t.Error("a request that is not streamed is continuable")
	}
}

func TestAContinuationAsksForTheRest(t *testing.T) {
	const flags = `"continue_final_message":true,"add_generation_prompt":false`
	answered := func(text string) string {
		return strings.TrimSuffix(question, "]") + `,{"role":"assistant","content":"` + text + `"}]`
	}
	completion := event("a", `"choices":[{"text":" x"}]`) + event("a", `"choices":[{"text":"y\n"}]`)
	for _, tc := range []struct{ name, events, in, want string }{
		{"limits", chatEvents("a", "x", "y"),
			question + `,"max_tokens":9,"max_completion_tokens":8,"n_predict":-1,"min_tokens":1`,
			answered("xy") + `,"max_tokens":7,"max_completion_tokens":6,"n_predict":-1,"min_tokens":0,` + flags},
		{"white space is generated again", chatEvents("a", "x", `\n`, " "),
			question + `,"max_tokens":9`, answered("x") + `,"max_tokens":8,` + flags},
		{"an escaped backslash is no white space", chatEvents("a", "x", `\\n`), question, answered(`x\\n`) + "," + flags},
		{"a pair over two events", chatEvents("a", `\ud83d`, `\ude00`), question, answered(`\ud83d\ude00`) + "," + flags},
		{"a token without text", chatEvents("a", "", "é", ""),
			question + `,"max_tokens":9`, answered("é") + `,"max_tokens":7,` + flags},
		{"the engine's own count", event("a", `"choices":[{"delta":{"content":"x y"}}],"usage":{"completion_tokens":2}`),
			question + `,"max_tokens":9`, answered("x y") + `,"max_tokens":7,` + flags},
		{"nothing but white space", chatEvents("a", `\n`), question, question},
		{"the client's own prefill", chatEvents("a", "x"), answered("w") + "," + flags, answered("wx") + "," + flags},
		{"completion", completion, `"prompt":["p"],"max_tokens":5`, `"prompt":["p xy\n"],"max_tokens":3`},
		{"default limit", completion, `"prompt":"p"`, `"prompt":"p xy\n","max_tokens":14`},
		{"llama.cpp has no default limit", event("a", `"choices":[{"text":"x"}],"system_fingerprint":"b1"`), `"prompt":"p"`, `"prompt":"px"`},
	} {
		if got := edited(scan(t, "{"+tc.in+"}"), Edits{Continue: heard(tc.events)}); got != "{"+tc.want+"}" {
			t.Errorf("%s\n got %s\nwant {%s}", tc.name, got, tc.want)
		}
	}
}
