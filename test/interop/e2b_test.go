//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/headway-gateway/headway/internal/sandboxes"
)

// runWithE2B gives the script no variables but the SDKs' three and its own.
func (g *sandboxGateway) runWithE2B(ctx context.Context, s sdk, argument string) (output string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, sdkCallLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.program, s.script, argument)
	cmd.Env = append([]string{"E2B_API_URL=" + g.sandboxURL, "E2B_SANDBOX_URL=" + g.sandboxURL, "E2B_API_KEY=" + ownerKey}, s.env...)
	text, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", s.script, argument, err, text)
	}
	return string(text), nil
}

func TestE2BSDKs(t *testing.T) {
	t.Parallel()
	g := startSandboxGateway(t, []object{{"name": "base", "warm": 2}, pythonTemplate(t, "plots", "matplotlib.pyplot")}, nil)
	const stranger, topics = "STRANGER_KEY=" + strangerKey, "lifecycle refusals pause commands files code"
	python := sdk{name: "python", program: installed(t, "python/bin/python"), script: "sdk/e2b_client.py", env: []string{stranger}}
	javascript := sdk{
		name: "javascript", program: installed(t, "node/bin/node"), script: "sdk/e2b_client.cjs",
		env: []string{stranger, "NODE_PATH=" + installed(t, "e2b-javascript/node_modules")},
	}
	check := func(s sdk, topics string) {
		for topic := range strings.FieldsSeq(topics) {
			t.Run(s.name+"/"+topic, func(t *testing.T) {
				t.Parallel()
				_, err := g.runWithE2B(t.Context(), s, topic)
				must(t, err)
			})
		}
	}
	check(python, topics+" async")
	check(javascript, topics)
}

// A scriptedModel stands in for one that can call tools. It calls run_python, and then repeats the output.
type scriptedModel struct {
	// It closes calling in the middle of the call, and goes on once goOn is closed.
	calling, goOn chan struct{}
}

func (m scriptedModel) start(t *testing.T) *server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(object{"object": "list", "data": []object{{"id": model, "object": "model"}}})
	})
	mux.HandleFunc("POST "+chatPath, m.chat)
	listening := httptest.NewServer(mux)
	t.Cleanup(listening.Close)
	return &server{name: "scripted model", addr: listening.Listener.Addr().String()}
}

func (m scriptedModel) chat(w http.ResponseWriter, r *http.Request) {
	var request struct{ Messages []message }
	if json.NewDecoder(r.Body).Decode(&request) != nil || len(request.Messages) == 0 {
		http.Error(w, "it needs messages", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(delta object, finish any) {
		choice, _ := json.Marshal(object{"index": 0, "delta": delta, "finish_reason": finish})
		_, _ = fmt.Fprintf(w, mockEvent, choice, "")
		_ = http.NewResponseController(w).Flush()
	}
	if last := request.Messages[len(request.Messages)-1]; last.Role == "tool" {
		send(object{"role": "assistant", "content": "It is " + last.Content + "."}, "stop")
	} else {
		begun := object{"index": 0, "id": "call_1", "type": "function", "function": object{"name": "run_python", "arguments": `{"code": "sum(`}}
		send(object{"role": "assistant", "tool_calls": []object{begun}}, nil)
		close(m.calling)
		select {
		case <-m.goOn:
		case <-r.Context().Done():
		}
		send(object{"tool_calls": []object{{"index": 0, "function": object{"arguments": `range(101))"}`}}}}, "tool_calls")
	}
	_, _ = fmt.Fprint(w, endOfStream)
}

// startExampleGateway has the example's settings, but for their addresses and the key.
func startExampleGateway(t *testing.T, engine *server) *sandboxGateway {
	text, err := os.ReadFile("../../examples/agent/headway.yaml")
	must(t, err)
	var example struct {
		Sandboxes struct{ Templates []object }
		Others    object `yaml:",inline"`
	}
	must(t, yaml.Unmarshal([]byte(strings.NewReplacer("http://127.0.0.1:8001", engine.url(), "${AGENT_KEY}", ownerKey).Replace(string(text))), &example))
	g := startSandboxGateway(t, example.Sandboxes.Templates, example.Others)
	g.awaitReplica(t, engine, "ready", func(r replica) bool { return r.State == "ready" })
	return g
}

func TestE2BExampleAgent(t *testing.T) {
	t.Parallel()
	scripted := scriptedModel{calling: make(chan struct{}), goOn: make(chan struct{})}
	g := startExampleGateway(t, scripted.start(t))
	g.awaitTemplate(t, "python", "empty", func(s sandboxes.TemplateStatus) bool { return s.Wanted+s.Warm+s.Starting == 0 })

	agent := sdk{
		program: installed(t, "python/bin/python"), script: "../../examples/agent/agent.py",
		env: []string{"OPENAI_BASE_URL=" + g.url() + "/v1", "OPENAI_API_KEY=" + ownerKey},
	}
	var said string
	ended := make(chan error, 1)
	go func() {
		var err error
		said, err = g.runWithE2B(t.Context(), agent, "What is 1 + 2 + ... + 100?")
		ended <- err
	}()
	select {
	case <-scripted.calling:
	case err := <-ended:
		t.Fatalf("the agent has ended before the model's call: %v", err)
	}
	g.awaitTemplate(t, "python", "warm during the call", func(s sandboxes.TemplateStatus) bool { return s.Warm > 0 && s.Claims == sandboxes.Claims{} })
	close(scripted.goOn)

	if must(t, <-ended); said != "It is 5050.\n" {
		t.Errorf("the agent said %q", said)
	}
	g.awaitTemplate(t, "python", "claimed warm and killed", func(s sandboxes.TemplateStatus) bool {
		return s.Claims == sandboxes.Claims{WarmClaims: 1} && s.Killed == 1
	})
}
