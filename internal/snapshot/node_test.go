package snapshot

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/headway-gateway/headway/internal/digest"
)

func TestACPUIsKnownByItsModelAndFeatures(t *testing.T) {
	for cpuinfo, want := range map[string]string{
		"vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 106\ncpu MHz\t\t: 2593.9\nflags\t\t: sse avx\n\nmodel\t: 1\n": " GenuineIntel 6 106, avx sse",
		"BogoMIPS\t: 243.75\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n":                              " 0x41 0xd0c, asimd fp",
	} {
		if model, features := describeCPU(cpuinfo); model+", "+features != runtime.GOARCH+want {
			t.Errorf("got %q and %q, want %q", model, features, want)
		}
	}
}

// BenchmarkConfirm is what a restore pays for 10,000 files.
func BenchmarkConfirm(b *testing.B) {
	dir := b.TempDir()
	for i := range 10_000 {
		write(b, fmt.Sprintf("%s/%d/%d.py", dir, i/10, i), "")
	}
	measured, err := digest.NewCache(b.TempDir()).Measure(b.Context(), dir)
	must(b, err)
	for b.Loop() {
		must(b, reading{trees: []digest.Tree{measured}}.confirm(b.Context()))
	}
}
