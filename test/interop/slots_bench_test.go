//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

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

func TestBenchSlots(t *testing.T) {
	const target = 0.2
	_, bucketURL := startSeaweedFS(t)
	rig, diskDir := startSlotRig(t), t.TempDir()
	tmpfsDir, err := os.MkdirTemp("/dev/shm", "headway-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(tmpfsDir) })

	results := newTable("TIER\tWHEN\tPROMPT\tREUSED\tFILE\tTTFT\tRECOMPUTING\tRATIO\tAT MOST %v", target)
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
		g, c := rig.gateway(t, tier.store), newTalk(uint64(10+i), countSetting(t, "SENTENCES", 80))
		rig.only(t, g, 0)
		c.turn(t, g.server)

		// The baseline is the next turn's very prompt, on an empty replica and without the gateway.
		rig.only(t, g, 1)
		baseline := rig.engines[1].chat(t.Context(), c.request())
		if !baseline.completes(c.request()) || baseline.usage.Details.CachedTokens > 0 {
			t.Fatalf("the baseline got %+v", baseline)
		}
		measure := func(when string, replica int) {
			size := g.awaitSlots(t, len(rig.engines)).Tiers[0].Bytes
			leavePageCache(t, diskDir)
			got := rig.resume(t, g, c, replica, tier.name)
			ratio := got.ttft.Seconds() / baseline.ttft.Seconds()
			results.row("%s\t%s\t%d\t%d\t%d MB\t%.2f s\t%.2f s\t%.3f\t%v", tier.title, when, got.usage.PromptTokens, got.usage.Details.CachedTokens,
				size/1e6, got.ttft.Seconds(), baseline.ttft.Seconds(), ratio, ratio <= target)
		}
		measure("on another replica", 1)
		if g.terminate(t); tier.outlasts {
			g = rig.gateway(t, tier.store)
			measure("after a restart", 0)
			g.terminate(t)
		}
	}
}
