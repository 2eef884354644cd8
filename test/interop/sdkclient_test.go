//go:build interop

package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const sdkCallLimit = 3 * time.Minute

// An sdk runs one of the scripts in the sdk folder.
type sdk struct {
	name, program, script string
	env                   []string
}

// An outcome is what a script prints at its end.
type outcome struct {
	Models       []string `json:"models"`
	Text         string   `json:"text"`
	Finish       string   `json:"finish"`
	UsageEvents  int      `json:"usage_events"`
	PromptTokens int      `json:"prompt_tokens"`
	CachedTokens int      `json:"cached_tokens"`
	ErrorClass   string   `json:"error_class"`
	ErrorStatus  int      `json:"error_status"`
	ErrorMessage string   `json:"error_message"`
}

func pythonSDK(t *testing.T) sdk {
	return sdk{name: "python", program: installed(t, "python/bin/python"), script: "sdk/client.py"}
}

func javascriptSDK(t *testing.T) sdk {
	return sdk{
		name: "javascript", program: installed(t, "node/bin/node"), script: "sdk/client.cjs",
		env: []string{"NODE_PATH=" + installed(t, "javascript/node_modules")},
	}
}

func (s sdk) call(t *testing.T, g *gateway, call string, request object) outcome {
	t.Helper()
	return s.callAndWatch(t, g, call, request, func(string) {})
}

func (s sdk) callAndWatch(t *testing.T, g *gateway, call string, request object, onFirstToken func(replica string)) outcome {
	t.Helper()
	arguments, err := json.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), sdkCallLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.program, s.script, g.url()+"/v1", call, string(arguments))
	cmd.Env = append(os.Environ(), s.env...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatalf("starting %s: %v", s.script, err)
	}
	result, readErr := readOutcome(stdout, onFirstToken)
	if err := errors.Join(cmd.Wait(), readErr); err != nil {
		t.Fatalf("%s %s: %v\n%s", s.script, call, err, &stderr)
	}
	return result
}

func readOutcome(output io.Reader, onFirstToken func(replica string)) (outcome, error) {
	lines := json.NewDecoder(output)
	for {
		var line struct {
			outcome
			StreamingFrom *string `json:"streaming_from"`
		}
		if err := lines.Decode(&line); err != nil || line.StreamingFrom == nil {
			return line.outcome, err
		}
		onFirstToken(*line.StreamingFrom)
	}
}

const capitalQuestion = "What is the capital of France?"

func askCapital(modelName string) object {
	return object{"model": modelName, "messages": []message{{"user", capitalQuestion}}, "max_tokens": 12, "temperature": 0}
}

func withUsage(request object) object {
	request["stream_options"] = object{"include_usage": true}
	return request
}

func expectParis(t *testing.T, got outcome) {
	t.Helper()
	if got.ErrorClass != "" || got.Finish == "" || !strings.Contains(got.Text, "Paris") {
		t.Errorf("got %+v, want a finished answer that names Paris", got)
	}
}

// expectChatStreams checks that usage reaches only the clients that ask for it.
func expectChatStreams(t *testing.T, s sdk, g *gateway, modelName string) {
	t.Run("a stream that does not ask for usage gets none", func(t *testing.T) {
		got := s.call(t, g, "chat-stream", askCapital(modelName))
		expectParis(t, got)
		if got.UsageEvents != 0 {
			t.Errorf("got %d usage events, want none", got.UsageEvents)
		}
	})
	t.Run("a stream that asks for usage gets it once", func(t *testing.T) {
		got := s.call(t, g, "chat-stream", withUsage(askCapital(modelName)))
		expectParis(t, got)
		if got.UsageEvents != 1 || got.PromptTokens == 0 {
			t.Errorf("got %+v, want one usage event that counts the prompt", got)
		}
	})
}

func expectResponsesStream(t *testing.T, s sdk, g *gateway) {
	t.Run("streams a response", func(t *testing.T) {
		request := object{"model": model, "input": capitalQuestion, "max_output_tokens": 16, "temperature": 0}
		expectParis(t, s.call(t, g, "responses-stream", request))
	})
}
