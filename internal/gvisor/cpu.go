package gvisor

import (
	"runtime"
	"slices"
	"strings"
)

// DescribeCPU reads the first processor's entry in /proc/cpuinfo, as x86 or Arm has it. An image fits only its like.
func DescribeCPU(cpuinfo string) (model, features string) {
	first, _, _ := strings.Cut(cpuinfo, "\n\n")
	model = runtime.GOARCH
	for line := range strings.Lines(first) {
		name, value, _ := strings.Cut(line, ":")
		switch strings.TrimSpace(name) {
		case "vendor_id", "cpu family", "model", "CPU implementer", "CPU part":
			model += " " + strings.TrimSpace(value)
		case "flags", "Features":
			features = strings.Join(slices.Sorted(slices.Values(strings.Fields(value))), " ")
		}
	}
	return model, features
}
