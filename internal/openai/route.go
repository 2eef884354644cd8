package openai

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// A Route is a part of the API that the gateway passes to replicas.
type Route struct {
	// Name labels it in metrics and logs.
	Name string
	// UsesModel is set if an answer shows that the engine works, and not just its HTTP server.
	UsesModel bool
	// Generates is set if the prompt is prefilled into a KV cache and answered token by token.
	Generates bool
	// UsageOnRequest is set if its streams carry usage only when stream_options asks.
	UsageOnRequest bool
	// TypedEvents is set if its events have names.
	TypedEvents bool
	// Stores is set if a replica may keep its answers for later calls.
	Stores bool
	// TakesForms is set if the body may be a multipart upload.
	TakesForms bool
	// Continues is set if another replica can be asked for the rest of a cut answer.
	Continues bool
	// Templated is set if that takes an engine which can leave its chat template open.
	Templated bool
	// TakesSalt is set if both vLLM and SGLang honour cache_salt on it, or if it uses no prefix cache. SGLang
	// honours it on chat, completions and responses only.
	TakesSalt bool
	// TakesRoom is set if SGLang can split its prefill from its decode.
	TakesRoom bool
}

var (
	rerank         = &Route{Name: "rerank", UsesModel: true}
	audio          = &Route{Name: "audio", UsesModel: true, TakesForms: true}
	storedResponse = &Route{Name: "stored_response", TypedEvents: true, TakesSalt: true}
)

// posts lists every path that is forwarded, besides those of stored responses. What is not here,
// engines' control routes above all, cannot be reached.
var posts = map[string]*Route{
	"/v1/chat/completions":      {Name: "chat", UsesModel: true, Generates: true, UsageOnRequest: true, Continues: true, Templated: true, TakesSalt: true, TakesRoom: true},
	"/v1/completions":           {Name: "completions", UsesModel: true, Generates: true, UsageOnRequest: true, Continues: true, TakesSalt: true, TakesRoom: true},
	"/v1/responses":             {Name: "responses", UsesModel: true, Generates: true, TypedEvents: true, Stores: true, TakesSalt: true, TakesRoom: true},
	"/v1/messages":              {Name: "messages", UsesModel: true, Generates: true, TypedEvents: true},
	"/v1/messages/count_tokens": {Name: "count_tokens", TakesSalt: true},
	"/v1/embeddings":            {Name: "embeddings", UsesModel: true},
	"/v1/rerank":                rerank,
	"/v2/rerank":                rerank,
	"/rerank":                   rerank,
	"/v1/audio/speech":          audio,
	"/v1/audio/transcriptions":  audio,
	"/v1/audio/translations":    audio,
}

// FindRoute matches a path exactly as it was sent, which is also how it is forwarded. For a call
// on a stored response it returns the id too.
func FindRoute(method, path string) (route *Route, responseID string, err *Error) {
	if route := posts[path]; route != nil {
		return route, "", allow(method, path, method == http.MethodPost)
	}
	if rest, ok := strings.CutPrefix(path, "/v1/responses/"); ok {
		if id, action, _ := strings.Cut(rest, "/"); isPlainID(id) {
			switch action {
			case "":
				return storedResponse, id, allow(method, path, method == http.MethodGet || method == http.MethodDelete)
			case "cancel":
				return storedResponse, id, allow(method, path, method == http.MethodPost)
			case "input_items":
				return storedResponse, id, allow(method, path, method == http.MethodGet)
			}
		}
	}
	return nil, "", Errorf(http.StatusNotFound, "unknown_route", "The gateway has no route %.200q. Its API is under /v1.", path)
}

// PathPattern returns a regular expression for the paths that FindRoute knows, for a proxy that cannot call it.
func PathPattern() string {
	return strings.Join(slices.Sorted(maps.Keys(posts)), "|") + `|/v1/responses/[\w=-]+(/cancel|/input_items)?`
}

func allow(method, path string, allowed bool) *Error {
	if allowed {
		return nil
	}
	return Errorf(http.StatusMethodNotAllowed, "method_not_allowed", "%.200s does not take %.20q requests.", path, method)
}

// isPlainID admits nothing that a backend could read as a way out of the path.
func isPlainID(id string) bool {
	return id != "" && len(id) <= maxNameBytes && !strings.ContainsFunc(id, func(r rune) bool {
		plain := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' || r == '-' || r == '='
		return !plain
	})
}
