//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
)

type gateway struct {
	*server
	adminURL string
}

type replica struct {
	Name     string   `json:"name"`
	Engine   string   `json:"engine"`
	State    string   `json:"state"`
	Models   []string `json:"models"`
	InFlight int      `json:"inFlight"`
}

// startGateway returns once every engine is ready. When the test ends, the
// gateway must hold no request and must exit cleanly on SIGTERM.
func startGateway(t *testing.T, engines []*server, extraFlags ...string) *gateway {
	t.Helper()
	addrs := freeAddrs(t, 2)
	args := []string{"serve", "--listen", addrs[0], "--admin", addrs[1], "--state-dir", t.TempDir(), "--drain-delay", "0s"}
	for _, engine := range engines {
		args = append(args, "--backend", engine.url())
	}
	g := &gateway{
		server:   startServer(t, "gateway", addrs[0], exec.Command(gatewayBinary, append(args, extraFlags...)...)),
		adminURL: "http://" + addrs[1],
	}
	g.awaitOK(t, settleLimit, g.adminURL+"/readyz")
	for _, engine := range engines {
		g.awaitReplica(t, engine, "ready", func(r replica) bool { return r.State == "ready" })
	}
	t.Cleanup(func() {
		for _, engine := range engines {
			g.awaitReplica(t, engine, "free of requests", func(r replica) bool { return r.InFlight == 0 })
		}
		g.terminate(t)
	})
	return g
}

func (g *gateway) terminate(t *testing.T) {
	t.Helper()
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
