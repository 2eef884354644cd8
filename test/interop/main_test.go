//go:build interop

// Package interop tests the gateway's binary against real engines and SDKs, and measures it beside its peers.
// The script test/interop/run installs those and runs these tests.
package interop

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

var gatewayBinary string

func TestMain(m *testing.M) {
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "interop:", err)
		code = 1
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	if gatewayBinary = os.Getenv("HEADWAY_BINARY"); gatewayBinary != "" {
		return m.Run(), nil
	}
	dir, err := os.MkdirTemp("", "headway-interop-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	gatewayBinary = filepath.Join(dir, "gateway")
	build := exec.Command("go", "build", "-o", gatewayBinary, "./cmd/gateway")
	build.Dir = filepath.Join("..", "..")
	if output, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("building the gateway: %w\n%s", err, output)
	}
	return m.Run(), nil
}

// installed returns the absolute path of something that the run script installs.
func installed(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(cmp.Or(os.Getenv("HEADWAY_INTEROP_CACHE"), ".cache"), name))
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		t.Fatalf("%s is not installed; use test/interop/run: %v", name, err)
	}
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runStep runs a subtest, whose servers end with it, and goes no further if it fails.
func runStep(t *testing.T, name string, step func(*testing.T)) {
	t.Helper()
	if !t.Run(name, step) {
		t.FailNow()
	}
}
