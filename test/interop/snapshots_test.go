//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headway-gateway/headway/internal/snapshot"
)

// A sandboxSite is a state folder and a copy of the model, on which one gateway follows another.
type sandboxSite struct {
	dir, weights, system string
}

func (s sandboxSite) file() string { return filepath.Join(s.dir, "headway.yaml") }

// serve starts a gateway. Its pool has that many replicas at least, and room for a spare one only if that is none.
func (s sandboxSite) serve(t *testing.T, least int) *gateway {
	t.Helper()
	addrs := freeAddrs(t, 2)
	pool := sandboxedPool(t, llamaLaunch(t, s.weights, s.system))
	pool["replicas"] = object{"min": least, "max": 2 - least}
	writeJSON(t, s.file(), object{"listen": addrs[0], "admin": addrs[1], "stateDir": "state", "timeouts": object{"drainDelay": "0s"}, "pools": []object{pool}})
	g := &gateway{server: startServer(t, "gateway", addrs[0], exec.Command(gatewayBinary, "serve", "--config", s.file())), adminURL: "http://" + addrs[1]}
	t.Cleanup(func() {
		if g.stopped {
			return
		}
		if g.terminate(t); s.sandboxes() != 0 {
			t.Error("a sandbox has outlived its gateway")
		}
	})
	return g
}

func (s sandboxSite) sandboxes() (count int) {
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range lines {
		if line, _ := os.ReadFile(path); bytes.HasPrefix(line, []byte("runsc-sandbox")) && bytes.Contains(line, []byte(s.dir)) {
			count++
		}
	}
	return count
}

func (s sandboxSite) images() []string {
	images, _ := filepath.Glob(filepath.Join(s.dir, "state/snapshots/*/image/pages.img"))
	return images
}

func (s sandboxSite) list(t *testing.T, flags ...string) string {
	t.Helper()
	output, err := exec.Command(gatewayBinary, append([]string{"snapshots", "--config", s.file()}, flags...)...).CombinedOutput()
	if t.Logf("gateway snapshots %s\n%s", strings.Join(flags, " "), output); err != nil {
		t.Fatal(err)
	}
	return string(output)
}

func (s sandboxSite) expectStates(t *testing.T, want ...string) {
	t.Helper()
	var report snapshot.Report
	output, err := exec.Command(gatewayBinary, "snapshots", "--config", s.file(), "--json").Output()
	must(t, errors.Join(err, json.Unmarshal(output, &report)))
	if !slices.EqualFunc(report.Snapshots, want, func(s snapshot.Listed, state string) bool { return s.State == state }) {
		t.Errorf("the snapshots are %+v, want %v", report.Snapshots, want)
	}
}

func (s sandboxSite) ask(t *testing.T, g *gateway) answer {
	t.Helper()
	request := chatRequest{messages: []message{{"system", s.system}, {"user", "What left Oslo?"}}, tokens: 8}
	a := g.chat(t.Context(), request)
	if !a.completes(request) {
		t.Fatalf("the answer is %+v", a)
	}
	return a
}

type sandboxMember struct {
	Phase, How string
	Replicas   []string
}

type sandboxStatus struct {
	Scaling   []struct{ Members []sandboxMember }
	Snapshots snapshot.Status
}

func (g *gateway) awaitSandboxes(t *testing.T, want string, holds func(sandboxStatus) bool) (s sandboxStatus) {
	t.Helper()
	g.await(t, settleLimit, func() (err error) {
		s = sandboxStatus{}
		if _, err = exchangeJSON(http.MethodGet, g.adminURL+"/api/v1/status", nil, &s); err == nil && !holds(s) {
			return fmt.Errorf("it does not have %s: %+v, %+v", want, s.Scaling, s.Snapshots)
		}
		return err
	})
	return s
}

func (g *gateway) expectOneSandboxed(t *testing.T, how string) sandboxMember {
	t.Helper()
	member := g.awaitSandboxes(t, "one ready replica", func(s sandboxStatus) bool {
		return len(s.Scaling) == 1 && len(s.Scaling[0].Members) == 1 && s.Scaling[0].Members[0].Phase == "ready"
	}).Scaling[0].Members[0]
	if t.Logf("it started: %s", member.How); !strings.Contains(member.How, how) {
		t.Fatalf("want %q", how)
	}
	return member
}

func TestSnapshotsOfLlama(t *testing.T) {
	inPrivateNetwork(t, func() {
		site := sandboxSite{dir: t.TempDir(), system: shippingLog(rand.New(rand.NewPCG(1, 1)), 6)}
		site.weights = filepath.Join(site.dir, "smol.gguf")
		weights, err := os.ReadFile(installed(t, "gguf/smol.gguf"))
		must(t, errors.Join(err, os.WriteFile(site.weights, weights, 0o600)))
		var first answer

		runStep(t, "a kill during a checkpoint forces a cold start", func(t *testing.T) {
			g := site.serve(t, 1)
			for deadline := time.Now().Add(settleLimit); len(site.images()) == 0; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatal("no checkpoint began")
				}
			}
			g.crash()
			site.expectStates(t, "unusable")
			g = site.serve(t, 1)
			g.expectOneSandboxed(t, "cold: there is no snapshot")
			first = site.ask(t, g)
			if site.expectStates(t, "valid"); site.sandboxes() != 1 {
				t.Errorf("%d sandboxes run", site.sandboxes())
			}
		})
		runStep(t, "a restored replica is warm, and is adopted after a kill", func(t *testing.T) {
			g := site.serve(t, 1)
			restored := g.expectOneSandboxed(t, "restored")
			if a := site.ask(t, g); a.text != first.text || a.usage.Details.CachedTokens < a.usage.PromptTokens/2 {
				t.Errorf("the answer is %+v, and was %+v", a, first)
			}
			g.crash()
			g = site.serve(t, 1)
			g.expectOneSandboxed(t, "adopted")
			if a := site.ask(t, g); a.replica != restored.Replicas[0] || site.sandboxes() != 1 {
				t.Errorf("%s answered in place of %s, and %d sandboxes run", a.replica, restored.Replicas, site.sandboxes())
			}
		})
		runStep(t, "an upgrade is foretold", func(t *testing.T) {
			if text := site.list(t, "--upgrade", "kernel=99.1"); !strings.Contains(text, "would invalidate snap-") || !strings.Contains(text, "is 99.1") {
				t.Error("it does not name the snapshot and the kernel")
			}
		})
		runStep(t, "a truncated image forces a cold start", func(t *testing.T) {
			must(t, os.Truncate(site.images()[0], 1<<20))
			g := site.serve(t, 1)
			g.expectOneSandboxed(t, "is set aside: pages.img has 1048576 bytes")
			site.ask(t, g)
			site.expectStates(t, "valid", "set aside")
		})
		runStep(t, "other weights of the same size force a cold start, and a new snapshot", func(t *testing.T) {
			g := site.serve(t, 0)
			hasSnapshot := func(not string) func(sandboxStatus) bool {
				return func(s sandboxStatus) bool { return !slices.Contains([]string{"", not}, s.Snapshots.Pools[0].Snapshot) }
			}
			old := g.awaitSandboxes(t, "a snapshot", hasSnapshot("")).Snapshots.Pools[0].Snapshot
			flipBit(t, site.weights, int64(len(weights)/2)) // too slight for the probe to notice

			site.ask(t, g)
			s := g.awaitSandboxes(t, "a new snapshot", hasSnapshot(old))
			if pool := s.Snapshots.Pools[0]; pool.Restores != 0 || !strings.Contains(pool.LastColdStart, site.weights) {
				t.Errorf("the status is %+v", pool)
			}
			if site.expectStates(t, "valid", "stale", "set aside"); !strings.Contains(site.list(t), "stale: file:"+site.weights+" changed") {
				t.Error("the list does not name the file")
			}
		})
	})
}

// flipBit leaves the file's inode, size and mtime as they were.
func flipBit(t *testing.T, path string, at int64) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	info, err := file.Stat()
	must(t, err)
	var b [1]byte
	_, err = file.ReadAt(b[:], at)
	must(t, err)
	_, err = file.WriteAt([]byte{b[0] ^ 1}, at)
	must(t, errors.Join(err, file.Close(), os.Chtimes(path, info.ModTime(), info.ModTime())))
}
