package openai

import (
	"net/http"
	"testing"
)

func scannedFor(t *testing.T, path, body string) (*Request, *Route) {
	t.Helper()
	route, _, _ := FindRoute(http.MethodPost, path)
	var r Request
	if err := r.Scan([]byte(body)); err != nil {
		t.Fatal(err)
	}
	return &r, route
}

func TestAPrimerKeepsThePromptsBytesAndAsksForOneToken(t *testing.T) {
	for _, tc := range []struct {
		path, body string
		edits      Edits
		want       string
	}{
		{"/v1/completions", `{}`, Edits{}, `{"max_tokens":1}`},
		{
			"/v1/chat/completions",
			`{"stream":true, "seed": 9007199254740993,"m\u0069n_tokens":5,"n_predict":9,"messages":[ {"max_tokens":"\u00e9"} ],"max_completion_tokens":9,"id_slot":1}`,
			Edits{AskUsage: true, Salt: "s", Extra: []byte(`,"kv_transfer_params":{}`)},
			`{"seed": 9007199254740993,"messages":[ {"max_tokens":"\u00e9"} ],"cache_salt":"s","kv_transfer_params":{},"max_tokens":1}`,
		},
		{
			"/v1/responses", `{"model":"alias","store":true,"input":"hi","max_output_tokens":7}`, Edits{Model: "m"},
			`{"model":"m","input":"hi","max_output_tokens":1,"store":false}`,
		},
	} {
		r, route := scannedFor(t, tc.path, tc.body)
		if got := string(r.Primer(route, tc.edits)); got != tc.want {
			t.Errorf("got  %s\nwant %s", got, tc.want)
		}
	}
}

func TestOnlyOneSequenceThatNeedsNoMoreThanItsCacheIsMovable(t *testing.T) {
	for body, want := range map[string][2]bool{ // several, movable
		`{"prompt":"a","n":1,"echo":false,"best_of":null}`: {false, true},
		`{"prompt":[1,2,3]}`:                  {false, true},
		`{"prompt":["a"]}`:                    {false, true},
		`{"messages":[{},{}]}`:                {false, true},
		`{"prompt":["a","b"]}`:                {true, false},
		`{"prompt":[[1],[2]]}`:                {true, false},
		`{"n":2,"n":1}`:                       {true, false},
		`{"use_beam_search":true}`:            {true, false},
		`{"prompt_logprobs":0}`:               {false, false},
		`{"background":true}`:                 {false, false},
		`{"previous_response_id":"resp_abc"}`: {false, false},
	} {
		if r, route := scannedFor(t, "/v1/completions", body); [2]bool{r.Several(), r.Movable(route)} != want {
			t.Errorf("%s: several %v, movable %v", body, r.Several(), r.Movable(route))
		}
	}
}

func TestCachedTokensAreLoweredInUsageAndNowhereElse(t *testing.T) {
	for _, tc := range []struct {
		isEvents   bool
		text, want string
	}{
		{false, `{"usage":{"prompt_tokens_details":{"cached_tokens": 900}}}`, `{"usage":{"prompt_tokens_details":{"cached_tokens": 64}}}`},
		{false, `{"usage":{"prompt_tokens_details":{"cached_tokens":32}}}`, ""},
		{false, `{"usage":{"prompt_tokens_details":{"cached_tokens":null}}}`, ""},
		{false, `{"content":[{"input":{"usage":{"cache_read_input_tokens":900}}}]}`, ""},
		{false, `{"usage":{"cache_read_input_tokens":1000,"input_tokens":1}}`, `{"usage":{"cache_read_input_tokens":64,"input_tokens":937}}`},
		{
			true, "event: x\r\ndata: {\"response\":{\"usage\":{\"input_tokens\":900,\"input_tokens_details\":{\"cached_tokens\":900}}}}\r\n\r\ndata: [DONE]\n\n",
			"event: x\r\ndata: {\"response\":{\"usage\":{\"input_tokens\":900,\"input_tokens_details\":{\"cached_tokens\":64}}}}\r\n\r\ndata: [DONE]\n\n",
		},
	} {
		if tc.want == "" {
			tc.want = tc.text
		}
		if got := string(CapCached([]byte(tc.text), tc.isEvents, 64)); got != tc.want || !MentionsCached([]byte(tc.text)) {
			t.Errorf("got  %s\nwant %s", got, tc.want)
		}
	}
}
