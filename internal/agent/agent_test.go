//go:build linux

package agent

import (
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/agent/link"
)

func TestOnlyTheFirstClaimsTokenOpensIt(t *testing.T) {
	r := newRig(t, link.Setup{})
	expectClosedTo := func(token string) {
		for _, route := range []string{"GET /health", "GET /files", "POST /process.Process/Start", "POST /execute", "GET /contexts", "GET /other"} {
			r.expect(401, "token", route, "", "X-Access-Token", token)
		}
	}
	expectClosedTo("")
	r.expect(400, "no token", "POST "+link.ClaimPath, link.Claim{})
	r.expect(400, "A=B", "POST "+link.ClaimPath, link.Claim{Token: token, Env: map[string]string{"A=B": ""}})
	r.expect(204, "", "POST "+link.ClaimPath, link.Claim{Token: token})
	r.expect(409, "claimed", "POST "+link.ClaimPath, link.Claim{Token: "second"})
	expectClosedTo("")
	expectClosedTo("second")
	r.expect(204, "", "GET /health", "")
	r.expect(501, "/other", "GET /other", "")
}

func TestItIsReadyOnceTheReadyCommandSucceeds(t *testing.T) {
	r := claimed(t, link.Setup{Env: map[string]string{"WORD": "up"}, Start: "until [ -e asked ]; do sleep 0.01; done; echo $WORD >state", Ready: "[ -s state ] || ! touch asked"})
	r.expect(204, "", "GET "+link.ReadyPath, "")
	r.expect(204, "", "GET "+probePath, "")
	r.expect(200, "up\n", "GET /files?path=state", "")
}

func TestAFailedSetupSaysWhy(t *testing.T) {
	for cause, setup := range map[string]link.Setup{
		"start command failed (exit status 3): no such port": {Start: "echo no such port >&2; exit 3", Ready: "false"},
		"preload: ModuleNotFoundError":                       {Preload: []string{"json", "absent"}},
		"preload: cannot start Python":                       {Preload: []string{"json"}, Env: map[string]string{"PATH": "/absent"}},
	} {
		t.Run(cause, func(t *testing.T) {
			if strings.Contains(cause, "Module") {
				needPython(t)
			}
			r := newRig(t, setup)
			r.expect(500, cause, "GET "+link.ReadyPath, "")
			r.expect(503, cause, "GET "+probePath, "")
		})
	}
}
