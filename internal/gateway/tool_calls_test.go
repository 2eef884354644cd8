package gateway_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/internal/proxy"
)

type toolLog chan string

func (l toolLog) Called(name []byte) { l <- "called " + string(name) }
func (l toolLog) Ended()             { l <- "ended" }

func (l toolLog) watch(s *setup) {
	s.tune = func(o *proxy.Options) {
		o.Tools = func(r *openai.Request) proxy.ToolWatcher {
			for name := range r.Tools {
				l <- "offered " + string(name)
			}
			return l
		}
	}
}

func (l toolLog) want(t *testing.T, lines ...string) {
	t.Helper()
	for _, want := range lines {
		if got := await(t, want, l); got != want {
			t.Fatalf("heard %q, want %q", got, want)
		}
	}
}

func TestToolCallsAreHeardOfAsTheyBegin(t *testing.T) {
	const calls = `"tool_calls":[{"index":0,"function":{"name":"bash","arguments":""}}]`
	offer := `{"tools":[{"type":"function","function":{"name":"bash"}}],` + chat("hi")[1:]
	test := func(t *testing.T, start func(*setup) *running) {
		heard, release := make(toolLog, 8), make(chan struct{})
		m := newMock(t, call.answer)
		g := start(over(m).with(heard.watch))
		g.ok(chat("without tools"))

		m.does(func(c call) {
			if c.events(roleEvent, `data: {"choices":[{"delta":{`+calls+`},"finish_reason":null}]}`+"\n\n"); c.until(release) {
				c.events(finishEvent, doneEvent)
			}
		})
		done, _ := g.background(streamed(offer))
		heard.want(t, "offered bash", "called bash")
		close(release)
		await(t, "the answer ends", done)
		heard.want(t, "ended")

		for _, text := range [][2]int{{0, 0}, {20 << 10, 0}, {0, 1 << 20}} {
			m.does(func(c call) {
				c.json(http.StatusOK, `{"choices":[{"message":{"reasoning":"`+strings.Repeat("a", text[0])+`",`+calls+`,"content":"`+strings.Repeat("a", text[1])+`"}}]}`)
			})
			g.ok(offer)
			heard.want(t, "offered bash", "called bash", "ended")
		}

		m.does(func(c call) { c.json(http.StatusBadRequest, `{"error":{"message":"no"}}`) })
		g.post(offer)
		heard.want(t, "offered bash", "ended")
	}
	t.Run("own proxy", func(t *testing.T) { test(t, func(s *setup) *running { return s.start(t) }) })
	t.Run("behind Envoy", func(t *testing.T) { eachCarrier(t, test) })
}
