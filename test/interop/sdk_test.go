//go:build interop

package interop

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func forEachSDK(t *testing.T, test func(*testing.T, sdk)) {
	for _, s := range []sdk{pythonSDK(t), javascriptSDK(t)} {
		t.Run(s.name, func(t *testing.T) { test(t, s) })
	}
}

func TestSDKCalls(t *testing.T) {
	engines := startLlamaServers(t, 2)
	g := startGateway(t, engines)
	for _, engine := range engines {
		g.expectDetected(t, engine, "llama.cpp", model)
	}

	forEachSDK(t, func(t *testing.T, s sdk) {
		t.Run("lists the replicas' model once", func(t *testing.T) {
			if got := s.call(t, g, "models", object{}); !slices.Equal(got.Models, []string{model}) {
				t.Errorf("got %+v, want only the model %q", got, model)
			}
		})
		t.Run("chats", func(t *testing.T) {
			expectParis(t, s.call(t, g, "chat", askCapital(model)))
		})
		t.Run("completes text", func(t *testing.T) {
			request := object{"model": model, "prompt": "The capital of France is", "max_tokens": 6, "temperature": 0}
			expectParis(t, s.call(t, g, "completion", request))
		})
		expectChatStreams(t, s, g, model)
		expectResponsesStream(t, s, g)
		// llama.cpp itself would answer to any name.
		t.Run("an unknown model is a typed 404", func(t *testing.T) {
			got := s.call(t, g, "chat", askCapital("absent"))
			if got.ErrorClass != "NotFoundError" || got.ErrorStatus != http.StatusNotFound || !strings.Contains(got.ErrorMessage, "absent") {
				t.Errorf("got %+v, want a NotFoundError that names the model", got)
			}
		})
	})
}

func TestSDKRaisesWhenEngineDiesMidAnswer(t *testing.T) {
	const story = "Tell a long story about a ship."
	// Neither of these can be continued on another replica.
	numbers := object{"type": "json_schema", "json_schema": object{"name": "numbers", "schema": object{"type": "array", "items": object{"type": "integer"}, "minItems": 200}}}
	endless := []struct {
		call    string
		request object
	}{
		{"chat-stream", object{"model": model, "messages": []message{{"user", story}}, "max_tokens": 2000, "response_format": numbers}},
		{"responses-stream", object{"model": model, "input": story, "max_output_tokens": 2000}},
	}
	forEachSDK(t, func(t *testing.T, s sdk) {
		for _, stream := range endless {
			t.Run(stream.call, func(t *testing.T) {
				engines := startLlamaServers(t, 2, "--ignore-eos")
				g := startGateway(t, engines)
				got := s.callAndWatch(t, g, stream.call, stream.request, func(replica string) {
					engineAt(t, engines, replica).kill()
				})
				if got.Text == "" || got.Finish != "" || got.ErrorClass != "APIError" {
					t.Errorf("got %+v, want some text and then the gateway's error event as an APIError", got)
				}
				t.Logf("%s: %s", got.ErrorClass, got.ErrorMessage)
			})
		}
	})
}

func TestSDKMessagesRoute(t *testing.T) {
	engines := startLlamaServers(t, 2)
	url := startGateway(t, engines).url() + "/v1/messages"
	type block struct {
		Text string `json:"text"`
	}

	t.Run("whole", func(t *testing.T) {
		var reply struct {
			Content []block `json:"content"`
		}
		header, err := exchangeJSON(http.MethodPost, url, askCapital(model), &reply)
		if err != nil {
			t.Fatal(err)
		}
		expectGatewayHeaders(t, header, engines)
		if len(reply.Content) != 1 || !strings.Contains(reply.Content[0].Text, "Paris") {
			t.Errorf("got %+v, want one block that names Paris", reply)
		}
	})
	t.Run("streamed", func(t *testing.T) {
		request := askCapital(model)
		request["stream"] = true
		response, err := send(t.Context(), http.MethodPost, url, request)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = response.Body.Close() }()
		expectGatewayHeaders(t, response.Header, engines)

		var text, lastType string
		err = readEvents(response.Body, func(data []byte) error {
			var event struct {
				Type  string `json:"type"`
				Delta block  `json:"delta"`
			}
			err := json.Unmarshal(data, &event)
			text, lastType = text+event.Delta.Text, event.Type
			return err
		})
		if err != nil || lastType != "message_stop" || !strings.Contains(text, "Paris") {
			t.Errorf("got %q, last event %q, error %v; want Paris and message_stop", text, lastType, err)
		}
	})
}

func TestSDKEmbeddingsRoute(t *testing.T) {
	engines := startLlamaServers(t, 2, "--embeddings", "--pooling", "mean")
	g := startGateway(t, engines)

	var reply struct {
		Data []struct {
			Embedding []float64 `json:"embedding"`
		} `json:"data"`
	}
	request := object{"model": model, "input": []string{"a ship", "a harbour"}}
	header, err := exchangeJSON(http.MethodPost, g.url()+"/v1/embeddings", request, &reply)
	if err != nil {
		t.Fatal(err)
	}
	expectGatewayHeaders(t, header, engines)
	if len(reply.Data) != 2 {
		t.Fatalf("got %d embeddings, want 2", len(reply.Data))
	}
	const modelWidth = 576
	first, second := reply.Data[0].Embedding, reply.Data[1].Embedding
	if len(first) != modelWidth || len(second) != modelWidth || slices.Equal(first, second) {
		t.Errorf("got vectors of %d and %d numbers, want two different ones of %d", len(first), len(second), modelWidth)
	}
}

func expectGatewayHeaders(t *testing.T, header http.Header, engines []*server) {
	t.Helper()
	engineAt(t, engines, header.Get(replicaHeader))
	if header.Get("X-Headway-Request-Id") == "" {
		t.Error("the reply has no X-Headway-Request-Id")
	}
	if _, err := strconv.ParseFloat(header.Get("X-Headway-Predicted-Ttft-Ms"), 64); err != nil {
		t.Errorf("X-Headway-Predicted-Ttft-Ms is not a number: %v", err)
	}
}
