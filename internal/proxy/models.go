package proxy

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/headway-gateway/headway/internal/fleet"
	"github.com/headway-gateway/headway/internal/openai"
)

const modelsPath = "/v1/models"

// answerModels serves the merged list, or one entry of it.
func (x *exchange) answerModels(path string) *openai.Error {
	x.record.Route = "models"
	if x.method != http.MethodGet && x.method != http.MethodHead {
		return openai.Errorf(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes only GET requests.", modelsPath)
	}
	models := x.catalog().Models(x.caller.Tenant)
	var answer any = map[string]any{"object": "list", "data": models}
	if escaped := strings.TrimPrefix(path[len(modelsPath):], "/"); escaped != "" {
		id, _ := url.PathUnescape(escaped) // a broken escape names no model
		at := slices.IndexFunc(models, func(m fleet.Model) bool { return m.ID == id })
		if at < 0 {
			return openai.Errorf(http.StatusNotFound, "model_not_found", "The model %.200q does not exist.", escaped)
		}
		answer = models[at]
	}
	body, _ := json.Marshal(answer) // only strings and numbers
	x.out.send(http.StatusOK, []field{jsonType}, body)
	return nil
}
