//go:build interop

package interop

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

const simulatedModel, simulatedReplicas = "simulated", 8

func TestRaceOnSimulatedEngines(t *testing.T) {
	tuning := strings.Fields(setting("TUNING", "--balance-abs-threshold 12 --balance-rel-threshold 1.1"))
	contestants := chosen(t, "CONTESTANTS", headway("headway"),
		smg("smg", "--backend", "vllm"), smg("smg-tuned", append([]string{"--backend", "vllm"}, tuning...)...),
		vllmRouter("vllm-router"), vllmRouter("vllm-router-tuned", tuning...))
	fleetFlags, loadFlags := replaySettings()

	table := newTable("router\trequests\trefused\tmean TTFT\tratio\tp50\tp90\tp99\tend to end\ttoken gap\tcache hits\tits CPU")
	var results []replayResult
	for _, c := range contestants {
		runStep(t, c.name, func(t *testing.T) {
			proxy := c.start(t, startSimulatedEngines(t, simulatedReplicas, fleetFlags...))
			var r replayResult
			cost := proxy.measure(t, func() int {
				r = replay(t, proxy, loadFlags)
				return r.Requests
			})
			results = append(results, r)
			table.row("%s\t%d\t%d\t%.3f\t%.2f\t%.3f\t%.2f\t%.2f\t%.2f\t%.3f\t%.0f%%\t%.1f", c, r.Requests, r.Refused,
				r.Mean, results[0].Mean/r.Mean, r.P50, r.P90, r.P99, r.EndToEnd, r.TokenGap, 100*r.CacheHits, cost.cpu.Seconds())
		})
	}
	fmt.Printf("\nReal routers, %d simulated engines %v, replay %v, tuning %v.\n", simulatedReplicas, fleetFlags, loadFlags, tuning)
	fmt.Println("Times are in seconds. The ratio is the first row's mean TTFT over this row's.")
	table.print()
	for i, r := range results {
		if r.Refused > 0 {
			t.Errorf("%d requests through %s failed, the first with: %s", r.Refused, contestants[i], r.firstRefusal)
		}
	}
}

func TestRaceOnLlama(t *testing.T) {
	contestants := chosen(t, "CONTESTANTS", headway("headway"), smg("smg"), vllmRouter("vllm-router"))
	printScores(answerRows, scoreOnLlama(t, countSetting(t, "SENTENCES", followUpSentences), contestants...)...)
	fmt.Println("vllm-router sees no prefixes here, since llama.cpp lacks vLLM's routes for tokenizing a chat.")
}

func replaySettings() (fleetFlags, loadFlags []string) {
	fleetFlags = []string{"--fleet", setting("FLEET", "even"), "--timing", setting("TIMING", "linear")}
	loadFlags = []string{"--requests", setting("REQUESTS", "1200"), "--load", setting("LOAD", "8")}
	if trace := setting("TRACE", ""); trace != "" {
		loadFlags = append(loadFlags, "--trace", trace)
	}
	return fleetFlags, loadFlags
}

func startSimulatedEngines(t *testing.T, count int, fleetFlags ...string) (engines []*server) {
	cmd := exec.CommandContext(t.Context(), gatewayBinary, append([]string{"bench", "engines", "--replicas", strconv.Itoa(count)}, fleetFlags...)...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, endsWithTests()
	urls, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context kills it.
	for lines := bufio.NewScanner(urls); len(engines) < count; {
		if !lines.Scan() {
			t.Fatalf("%v named only %d engines", cmd, len(engines))
		}
		engines = append(engines, &server{name: "simulated engine", addr: strings.TrimPrefix(lines.Text(), "http://")})
	}
	return engines
}

type replayResult struct {
	Requests     int     `json:"requests"`
	Refused      int     `json:"refused"`
	Mean         float64 `json:"ttft_mean"`
	P50          float64 `json:"ttft_p50"`
	P90          float64 `json:"ttft_p90"`
	P99          float64 `json:"ttft_p99"`
	EndToEnd     float64 `json:"end_to_end_mean"`
	TokenGap     float64 `json:"token_gap_mean"`
	CacheHits    float64 `json:"cache_hits"`
	firstRefusal string
}

func replay(t *testing.T, proxy *server, loadFlags []string) replayResult {
	args := append([]string{"bench", "routing", "--url", proxy.url(), "--model", simulatedModel, "--json"}, loadFlags...)
	cmd := exec.CommandContext(t.Context(), gatewayBinary, args...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, endsWithTests()
	output, err := cmd.Output()
	must(t, err)
	var report struct {
		Measured     replayResult `json:"measured"`
		FirstRefusal string       `json:"first_refusal"`
	}
	must(t, json.Unmarshal(output, &report))
	report.Measured.firstRefusal = report.FirstRefusal
	return report.Measured
}
