//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

type gateway struct {
	*server
	adminURL, stateDir string
	stopped            bool // by the test
}

type replica struct {
	Name          string   `json:"name"`
	Engine        string   `json:"engine"`
	State         string   `json:"state"`
	Models        []string `json:"models"`
	InFlight      int      `json:"inFlight"`
	PeersInFlight int      `json:"peersInFlight"`
}

// startGateway returns once every engine is ready. When the test ends, the
// gateway must hold no request and must exit cleanly on SIGTERM.
func startGateway(t *testing.T, engines []*server, extraFlags ...string) *gateway {
	t.Helper()
	addrs, stateDir := freeAddrs(t, 2), t.TempDir()
	args := []string{"serve", "--listen", addrs[0], "--admin", addrs[1], "--state-dir", stateDir, "--drain-delay", "0s"}
	for _, engine := range engines {
		args = append(args, "--backend", engine.url())
	}
	g := &gateway{
		server:   startServer(t, "gateway", addrs[0], exec.Command(gatewayBinary, append(args, extraFlags...)...)),
		adminURL: "http://" + addrs[1], stateDir: stateDir,
	}
	g.awaitOK(t, settleLimit, g.adminURL+"/readyz")
	for _, engine := range engines {
		g.awaitReplica(t, engine, "ready", func(r replica) bool { return r.State == "ready" })
	}
	t.Cleanup(func() {
		if g.stopped {
			return
		}
		for _, engine := range engines {
			g.awaitReplica(t, engine, "free of requests", func(r replica) bool { return r.InFlight == 0 })
		}
		g.terminate(t)
	})
	return g
}

func (g *gateway) crash() {
	g.stopped = true
	g.kill()
}

func (g *gateway) setDraining(t *testing.T, engine *server, draining bool) {
	t.Helper()
	token, err := os.ReadFile(filepath.Join(g.stateDir, "admin-token"))
	must(t, err)
	operator := sender{key: strings.TrimSpace(string(token))}
	_, err = operator.exchangeJSON(http.MethodPatch, g.adminURL+"/api/v1/replicas/"+engine.addr, object{"draining": draining}, &replica{})
	must(t, err)
}

func (g *gateway) terminate(t *testing.T) {
	t.Helper()
	g.stopped = true
	if err := g.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatalf("stopping the gateway: %v", err)
	}
	select {
	case <-g.exited:
		if !g.cmd.ProcessState.Success() {
			t.Errorf("on SIGTERM the gateway ended with %v, want status 0", g.cmd.ProcessState)
		}
	case <-time.After(settleLimit):
		t.Errorf("the gateway still runs %v after SIGTERM", settleLimit)
	}
}

func (g *gateway) replica(addr string) (replica, error) {
	var listing struct {
		Replicas []replica `json:"replicas"`
	}
	if _, err := exchangeJSON(http.MethodGet, g.adminURL+"/api/v1/replicas", nil, &listing); err != nil {
		return replica{}, err
	}
	i := slices.IndexFunc(listing.Replicas, func(r replica) bool { return r.Name == addr })
	if i < 0 {
		return replica{}, fmt.Errorf("replica %q is not among %+v", addr, listing.Replicas)
	}
	return listing.Replicas[i], nil
}

func (g *gateway) awaitReplica(t *testing.T, engine *server, want string, matches func(replica) bool) {
	t.Helper()
	g.await(t, settleLimit, func() error {
		r, err := g.replica(engine.addr)
		if err == nil && !matches(r) {
			return fmt.Errorf("replica is not %s: %+v", want, r)
		}
		return err
	})
}

func (g *gateway) expectDetected(t *testing.T, engine *server, kind, modelName string) {
	t.Helper()
	r, err := g.replica(engine.addr)
	if err != nil {
		t.Fatal(err)
	}
	if r.Engine != kind || !slices.Contains(r.Models, modelName) {
		t.Errorf("replica is %+v, want engine %q with model %q", r, kind, modelName)
	}
}
