package local

import (
	"testing"

	"github.com/headway-gateway/headway/config"
)

func TestOnlyPtraceIsKnownToOutliveAFreeze(t *testing.T) {
	for platform, want := range map[string]bool{"ptrace": true, "systrap": false, "kvm": false} {
		if got := waitsFrozen(config.SandboxTemplate{Start: "serve"}, platform); got != want {
			t.Errorf("on %s it is frozen: %v", platform, got)
		}
	}
}
