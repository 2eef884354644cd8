//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

type scaledPool struct {
	Wanted, Ready, Starting int
	Members                 []struct{ ID, Phase, How string }
}

// launchingLlama returns a file for a pool of llama.cpp with two slots each, and a mark that its processes have.
func launchingLlama(t *testing.T, replicas string) (file, mark string) {
	dir := t.TempDir()
	file, mark = filepath.Join(dir, "headway.yaml"), "TEST_FOLDER="+dir
	must(t, os.WriteFile(file, fmt.Appendf(nil, `
pools:
  - name: small
    models: [%[1]s]
    ttftTarget: 1s
    tokenGapTarget: 10s
    replicas: %[2]s
    launch:
      command: [%[3]q, --model, %[4]q, --alias, %[1]s, --port, "{port}", --parallel, "2", --ctx-size, "1024", --threads, "1", --offline]
      env: {OMP_NUM_THREADS: "1", TEST_FOLDER: %[5]q}
`, model, replicas, installed(t, "llama.cpp/bin/llama-server"), installed(t, "gguf/smol.gguf"), dir), 0o600))
	t.Cleanup(func() {
		for _, pid := range marked(mark) {
			t.Errorf("the engine %d was left running", pid)
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return file, mark
}

func marked(mark string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		var pid int
		if text, _ := os.ReadFile(file); slices.Contains(strings.Split(string(text), "\x00"), mark) {
			_, _ = fmt.Sscanf(file, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

func (g *gateway) awaitScale(t *testing.T, what string, holds func(scaledPool) bool) {
	t.Helper()
	g.await(t, 2*settleLimit, func() error {
		var status struct{ Scaling []scaledPool }
		_, err := exchangeJSON(http.MethodGet, g.adminURL+"/api/v1/status", nil, &status)
		return wanting(err == nil && holds(status.Scaling[0]), "waiting until %s: %+v, %v", what, status, err)
	})
}

func TestScalingFromZeroToThreeAndBack(t *testing.T) {
	file, mark := launchingLlama(t, "{min: 0, max: 3, idleAfter: 3s}")
	g := startGateway(t, nil, "--config", file)
	var sent, clientsWanted atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer clientsWanted.Store(0)
	step := func(to int64, processes int) time.Duration {
		began := time.Now()
		for i := clientsWanted.Swap(to); i < to; i++ {
			clients.Go(func() {
				for i < clientsWanted.Load() && !t.Failed() {
					request := chatRequest{messages: []message{{"user", fmt.Sprint("Count to ", sent.Add(1))}}, tokens: 4, stream: true}
					if got := g.chat(t.Context(), request); !got.completes(request) {
						t.Errorf("got %+v", got)
					}
				}
			})
		}
		g.await(t, settleLimit, func() error { return wanting(len(marked(mark)) >= processes, "fewer than %d engines run", processes) })
		return time.Since(began).Round(10 * time.Millisecond)
	}

	woke := step(1, 1)
	g.await(t, settleLimit, func() error { return wanting(sent.Load() > 1, "no request has been answered") })
	before := len(marked(mark))
	grew := step(10, min(before+1, 3))
	g.awaitScale(t, "three serve", func(p scaledPool) bool { return p.Ready == 3 })
	clientsWanted.Store(0)
	clients.Wait()
	g.awaitScale(t, "none is left", func(p scaledPool) bool { return len(p.Members) == 0 })
	t.Logf("%d requests. A process was started %v after the first, and %v after a step from 1 client to 10 on %d replicas.", sent.Load(), woke, grew, before)
}

func TestScalingAdoptsAfterAKill(t *testing.T) {
	file, mark := launchingLlama(t, "{min: 2, max: 2}")
	first := startGateway(t, nil, "--config", file)
	first.awaitScale(t, "two serve", func(p scaledPool) bool { return p.Ready == 2 })
	engines := marked(mark)
	first.crash()

	second := startGateway(t, nil, "--config", file, "--state-dir", first.stateDir)
	second.awaitScale(t, "two are adopted", func(p scaledPool) bool { return p.Ready == 2 && p.Members[0].How+p.Members[1].How == "adoptedadopted" })
	request := chatRequest{messages: []message{{"user", "Count"}}, tokens: 2}
	if got := second.chat(t.Context(), request); !got.completes(request) || !slices.Equal(marked(mark), engines) {
		t.Errorf("got %+v from the engines %v, which were %v", got, marked(mark), engines)
	}
}
