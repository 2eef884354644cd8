//go:build interop

package interop

import (
	"os/exec"
	"testing"
)

// startEnvoy runs a stock Envoy on a bootstrap file. It does not wait for it.
func startEnvoy(t *testing.T, bootstrapPath, addr string) *server {
	t.Helper()
	cmd := exec.Command(installed(t, "envoy/bin/envoy"), "-c", bootstrapPath, "--disable-hot-restart", "--concurrency", "1", "--log-level", "warn")
	return startServer(t, "Envoy", addr, cmd)
}
