package gvisor

import (
	"runtime"
	"testing"
)

func TestACPUIsKnownByItsModelAndFeatures(t *testing.T) {
	for cpuinfo, want := range map[string]string{
		"vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 106\ncpu MHz\t\t: 2593.9\nflags\t\t: sse avx\n\nmodel\t: 1\n": " GenuineIntel 6 106, avx sse",
		"BogoMIPS\t: 243.75\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n":                              " 0x41 0xd0c, asimd fp",
	} {
		if model, features := DescribeCPU(cpuinfo); model+", "+features != runtime.GOARCH+want {
			t.Errorf("got %q and %q, want %q", model, features, want)
		}
	}
}
