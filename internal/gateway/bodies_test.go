package gateway_test

import (
	"bytes"
	"fmt"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

func TestBodiesArriveByteForByte(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		a := newMock(t, call.answer)
		g := start(over(a))
		for path, bodies := range map[string][]string{
			chatPath: {
				`{"model":"m", "top_k":7,"chat_template_kwargs":{"x":false},"zz":[null],"temperature":0,"priority":3}` + "\n",
				`{"model":"m","messages":[{"role":"assistant","content":null,"tool_calls":[{"id":"1"}]},{"role":"tool","content":"4"},{"role":"oracle"},7]}`,
				`{"model":"m","stream":true,"stream_options":{"include_usage":true}}`,
				`{"messages":"no model, but only one is served"}`,
			},
			"/v1/completions":  {`{"model":"m","prompt":[5,6,7]}`, `{"model":"m","prompt":[[5],[6]]}`, `{"model":"m","prompt":["a","b"]}`},
			"/v1/embeddings":   {`{"model":"m","input":[5,6,7]}`, `{"model":"m","input":[[5],[6]]}`, `{"model":"m","input":["a","b"]}`},
			"/v1/responses":    {`{"model":"m","input":"a","stream":true}`},
			"/v1/messages?x=1": {`{"model":"m","system":"a","messages":[],"stream":true}`},
			"/v1/rerank":       {`{"model":"m","query":"a","documents":["b"]}`},
			"/v1/audio/speech": {`{"model":"m","input":"a"}`},
		} {
			for _, body := range bodies {
				if r := g.do(http.MethodPost, path, body); r.status != http.StatusOK || a.last().body != body || a.last().RequestURI != path {
					t.Errorf("%s %s: status %d, and %s got %s", path, body, r.status, a.last().RequestURI, a.last().body)
				}
			}
		}
	})
}

func TestAnAliasChangesOnlyTheModel(t *testing.T) {
	t.Parallel()
	a := newMock(t, call.answer)
	g := over(a).with(func(s *setup) { s.Aliases = map[string]string{"gpt": "m"} }).start(t)
	const body = `{"seed":9223372036854775807,"top_p":0.10,"min_p":1e-7,"model":"%s","tools":[{"properties":{"q":{},"b":{},"m":{}}}]}`
	for range 20 {
		if g.ok(fmt.Sprintf(body, "gpt")); a.last().body != fmt.Sprintf(body, "m") {
			t.Fatalf("the backend got %s", a.last().body)
		}
	}
}

func TestWhatSteersAnEngineIsRemoved(t *testing.T) {
	t.Parallel()
	a := newMock(t, call.answer)
	g := over(a).start(t)
	g.ok(`{"kv_transfer_params":{"remote_host":"x"},"model":"m","bootstrap_room":1,"id_slot":0}`,
		"X-Prefiller-Host-Port", "x", "Connection", "X-Hop", "X-Hop", "1", "X-Headway-Replica", "x", "X-Kept", "1")
	got := a.last()
	if got.body != `{"model":"m"}` || got.Header.Get("X-Kept") != "1" {
		t.Errorf("the backend got %s with %v", got.body, got.Header)
	}
	for _, name := range []string{"X-Prefiller-Host-Port", "X-Hop", "X-Headway-Replica"} {
		if got.Header.Get(name) != "" {
			t.Errorf("%s was passed on", name)
		}
	}
}

func TestControlRoutesAreOutOfReach(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		a := newMock(t, call.answer)
		g := start(over(a))
		for _, path := range []string{
			"/metrics", "/slots/0?action=erase", "/sleep", "/v1/load_lora_adapter", "/api/pull", "/flush_cache",
			"/v1/chat/completions/../../../sleep", "/v1/responses/..%2f..%2fsleep", "/v1/responses/../cancel", "//v1/completions",
		} {
			wantError(t, g.do(http.MethodPost, path, chat("hi")), http.StatusNotFound, "unknown_route", "no route")
		}
		wantError(t, g.do(http.MethodGet, chatPath, ""), http.StatusMethodNotAllowed, "method_not_allowed", "GET")
		if a.count() > 0 {
			t.Errorf("the backend got %s", a.last().RequestURI)
		}
	})
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func zstandard(text string) string {
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	return string(w.EncodeAll([]byte(text), nil))
}

func TestCompressedBodiesAreDecodedUnderTheCap(t *testing.T) {
	t.Parallel()
	a := newMock(t, call.answer)
	g := over(a).with(func(s *setup) { s.Limits.Body = 1 << 20 }).start(t)
	for encoding, compress := range map[string]func(string) string{"gzip": gzipped, "zstd": zstandard} {
		body := chat(strings.Repeat("long ", 50_000))
		if g.ok(compress(body), "Content-Encoding", encoding); a.last().body != body || a.last().Header.Get("Content-Encoding") != "" {
			t.Errorf("%s: the backend got %d bytes with %v", encoding, len(a.last().body), a.last().Header)
		}
		bomb := compress(chat(strings.Repeat(" ", 2<<20)))
		wantError(t, g.post(bomb, "Content-Encoding", encoding), http.StatusRequestEntityTooLarge, "body_too_large", "1 MiB")
		wantError(t, g.post(compress(body)[:20], "Content-Encoding", encoding), http.StatusBadRequest, "invalid_body", encoding)
	}
	wantError(t, g.post(chat("hi"), "Content-Encoding", "br"), http.StatusUnsupportedMediaType, "unsupported_encoding", `"br"`)
}

func TestAnUploadIsRoutedOnItsFormField(t *testing.T) {
	eachFront(t, func(t *testing.T, start func(*setup) *running) {
		transcript := strings.Repeat("words \xff", 100_000)
		a, b := newMock(t, call.answer), newMock(t, func(c call) {
			c.w.Header().Set("Content-Type", "text/plain")
			_, _ = c.w.Write([]byte(transcript))
		}).lists(`{"id":"whisper"}`)
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		file, _ := form.CreateFormFile("file", "a.wav")
		_, _ = file.Write(bytes.Repeat([]byte("\x00\r\n-"), 1<<18))
		_ = form.WriteField("model", "whisper")
		_ = form.Close()

		r := start(over(a, b)).do(http.MethodPost, "/v1/audio/transcriptions", body.String(), "Content-Type", form.FormDataContentType())
		if r.body != transcript || r.header.Get("Content-Type") != "text/plain" || r.err != nil {
			t.Fatalf("got %d bytes with %v (%v)", len(r.body), r.header, r.err)
		}
		if got := b.last(); got.body != body.String() || got.Header.Get("Content-Type") != form.FormDataContentType() {
			t.Errorf("the backend got %d bytes with %v", len(got.body), got.Header)
		}
	})
}

func TestALargeAnswerPassesAndItsUsageIsRead(t *testing.T) {
	t.Parallel()
	answer := `{"data":[` + strings.Repeat("0.125,", 200_000) + `0],"usage":{"prompt_tokens":77}}`
	g := over(newMock(t, func(c call) { c.json(http.StatusOK, answer) })).start(t)
	r := g.do(http.MethodPost, "/v1/embeddings", `{"model":"m","input":"a"}`)
	if r.body != answer || g.logged(r).PromptTokens != 77 {
		t.Errorf("got %d bytes (%v), logged as %+v", len(r.body), r.err, g.logged(r))
	}
}
