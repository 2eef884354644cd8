package openai

import (
	"strings"
	"testing"
)

func scanned(t *testing.T, body string) *Request {
	t.Helper()
	var r Request
	if err := r.Scan([]byte(body)); err != nil {
		t.Fatal(err)
	}
	return &r
}

func TestOfferedToolsAreNamedInEachDialect(t *testing.T) {
	for tools, want := range map[string]string{
		`[{"type":"function","function":{"parameters":{"name":"no"},"name":"bash"}},{"type":"custom","custom":{"name":"py"}}]`: "bash py",
		`[{"type":"function","name":"run\u005fcode"},{"type":"local_shell"}]`:                                                  "run_code local_shell",
		`[{"name":"bash","input_schema":{"type":"object"}},{"type":"text_editor_20250124","name":"edit"}]`:                     "bash edit",
		`[7,null,{},{"name":7}]`: "",
		`"bash"`:                 "",
	} {
		var names []string
		for name := range scanned(t, `{"tools":`+tools+`}`).Tools {
			names = append(names, string(name))
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s offers %q, want %q", tools, got, want)
		}
	}
}

func TestAConversationShowsWhetherItHasCalledATool(t *testing.T) {
	for body, want := range map[string]bool{
		`{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"search"}},{"function":{"name":"bash"}}]}]}`: true,
		`{"messages":[{"role":"assistant","content":[{"type":"tool_use","name":"bash","input":{}}]}]}`:                   true,
		`{"input":[{"role":"user","content":"hi"},{"name":"bash","type":"function_call"}]}`:                              true,
		`{"input":"hi","previous_response_id":"resp_1"}`:                                                                 true,
		`{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"search"}}]}]}`:                              false,
		`{"messages":[{"role":"user","name":"bash","content":"{\"type\":\"tool_use\",\"name\":\"bash\"}"}]}`:             false,
		`{"tools":[{"name":"bash"}]}`: false,
	} {
		if got := scanned(t, body).HasCalled(func(name []byte) bool { return string(name) == "bash" }); got != want {
			t.Errorf("%s: got %v", body, got)
		}
	}
}

func TestAWholeAnswersCallsAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		`{"choices":[{"message":{"content":null,"tool_calls":[{"function":{"name":"a"}},{"function":{"name":"a"}}]}}]}`:    "a a",
		`{"tools":[{"type":"function","name":"no"}],"output":[{"type":"function_call","name":"a"},{"type":"shell_call"}]}`: "a shell",
		`{"type":"message","content":[{"type":"text"},{"type":"tool_use","name":"a","input":{"name":"no"}}]}`:              "a",
		`{"choices":[{"message":{"tool_calls":[{"function":{"name":"a","arguments":"cut sh`:                                "a",
		strings.Repeat(`{"content":[`, 10*MaxDepth):                                                                        "",
	} {
		var names []string
		ScanCalls([]byte(body), func(name []byte) { names = append(names, string(name)) })
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%.100s calls %q, want %q", body, got, want)
		}
	}
}

func callEvent(call string) string {
	return `{"choices":[{"index":0,"delta":{"tool_calls":[` + call + `]},"finish_reason":null}]}`
}

func TestAStreamedCallIsNamedOnceAndInItsFirstEvent(t *testing.T) {
	for dialect, events := range map[string][][2]string{
		"chat": {
			{`{"choices":[{"delta":{"content":"\"name\""},"finish_reason":null}]}`, ""},
			{callEvent(`{"index":0,"id":"c","type":"function","function":{"name":"a","arguments":""}}`), "a"},
			{callEvent(`{"index":0,"function":{"name":null,"arguments":"{"}}`), ""},
			{callEvent(`{"function":{"name":"a","arguments":"}"},"index":0}`), ""},
			{callEvent(`{"index":1,"function":{"name":"response.send"}}`), "response.send"},
		},
		"responses": {
			{`{"type":"response.created","response":{"tools":[{"type":"function","name":"a"}]}}`, ""},
			{`{"type":"response.output_item.added","item":{"type":"message","content":[]}}`, ""},
			{`{"type":"response.output_item.added","item":{"type":"function_call","name":"a"}}`, "a"},
			{`{"type":"response.function_call_arguments.done","name":"a"}`, ""},
			{`{"item":{"type":"function_call","name":"a"},"type":"response.output_item.done"}`, ""},
			{`{"type":"response.output_item.added","item":{"type":"local_shell_call"}}`, "local_shell"},
			{`{"type":"response.completed","response":{"output":[{"type":"function_call","name":"a"}]}}`, ""},
		},
		"messages": {
			{`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`, ""},
			{`{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","name":"a","input":{}}}`, "a"},
			{`{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"name\":"}}`, ""},
		},
	} {
		var got string
		s := Stream{OnCall: func(name []byte) { got += string(name) }}
		for _, event := range events {
			got = ""
			if _, err := s.Feed([]byte("data: " + event[0] + "\n\n")); err != nil || got != event[1] {
				t.Errorf("%s: %s begins %q, want %q; error %v", dialect, event[0], got, event[1], err)
			}
		}
	}
}

func TestWatchingForCallsAllocatesNothing(t *testing.T) {
	s := Stream{OnCall: func([]byte) {}}
	events := []byte(think + "data: " + callEvent(`{"index":0,"function":{"name":"a","arguments":"x"}}`) + "\n\n")
	if allocs := testing.AllocsPerRun(100, func() { _, _ = s.Feed(events) }); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
