//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// leavePageCache makes the next read of the folder's files go to the disk.
func leavePageCache(t *testing.T, dir string) {
	paths, _ := filepath.Glob(dir + "/*/*.slot")
	for _, path := range paths {
		file, err := os.Open(path)
		must(t, err)
		must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
		must(t, file.Close())
	}
}

// timeRecomputing returns the TTFT of a conversation's second turn on an empty engine, without the gateway.
func timeRecomputing(t *testing.T, engine *server, sentences int) time.Duration {
	c := newTalk(9, sentences)
	c.messages = append(c.messages, message{"assistant", "I see."}, message{"user", shippingLog(c.random, 1)})
	got, _ := c.turn(t, engine)
	if got.usage.Details.CachedTokens > 1 {
		t.Fatalf("the baseline got %+v", got.usage)
	}
	t.Logf("%s computes %d tokens in %v", engine.cmd.Args[1:], got.usage.PromptTokens, got.ttft)
	return got.ttft
}

func TestBenchSlots(t *testing.T) {
	const target = 0.2
	_, bucketURL := startSeaweedFS(t)
	// On the CPU, llama.cpp's default attention is slow for a few tokens after a long start, restored or not.
	// The baseline gets whichever flags are faster for it.
	rig, diskDir := startSlotRig(t, strings.Fields(setting("FLAGS", "--flash-attn off --cache-type-k f32 --cache-type-v f32"))...), t.TempDir()
	sentences, plain := countSetting(t, "SENTENCES", 80), startLlamaServers(t, 1, "--ctx-size", "4096")[0]
	baseline := min(timeRecomputing(t, plain, sentences), timeRecomputing(t, rig.engines[1], sentences))
	plain.kill()
	tmpfsDir, err := os.MkdirTemp("/dev/shm", "headway-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(tmpfsDir) })

	results := newTable("TIER\tWHEN\tPROMPT\tREUSED\tFILE\tRESTORING\tTTFT\tRECOMPUTING\tRATIO\tAT MOST %v", target)
	defer results.print()
	for i, tier := range []struct {
		title, name, store string
		outlasts           bool
	}{
		{"RAM", "ram", "", false},
		{"RAM (tmpfs)", "ram", fmt.Sprintf("ram: {dir: %q}", tmpfsDir), true},
		{"disk", "disk", fmt.Sprintf("ram: {maxSize: 0}, disk: {maxSize: 1GiB, dir: %q}", diskDir), true},
		{"bucket", "bucket", fmt.Sprintf("ram: {maxSize: 0}, bucket: {maxSize: 1GiB, url: %q}", bucketURL), true},
	} {
		g, c := rig.gateway(t, tier.store), newTalk(uint64(10+i), sentences)
		rig.only(t, g, 0)
		c.turn(t, g.server)
		measure := func(when string, replica int) {
			size := g.awaitSlots(t, len(rig.engines)).Tiers[0].Bytes
			leavePageCache(t, diskDir)
			got := rig.resume(t, g, c, replica, tier.name)
			ratio := got.ttft.Seconds() / baseline.Seconds()
			results.row("%s\t%s\t%d\t%d\t%d MB\t%.4s s\t%.2f s\t%.2f s\t%.3f\t%v", tier.title, when, got.usage.PromptTokens, got.usage.Details.CachedTokens,
				size/1e6, g.slotMetric(t, `restore_seconds_sum{tier="`+tier.name+`"}`), got.ttft.Seconds(), baseline.Seconds(), ratio, ratio <= target)
		}
		measure("on another replica", 1)
		if g.terminate(t); tier.outlasts {
			g = rig.gateway(t, tier.store)
			measure("after a restart", 0)
			g.terminate(t)
		}
	}
}
