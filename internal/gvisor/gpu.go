package gvisor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// gpuDevices returns the device files that CUDA needs for those GPUs.
func gpuDevices(gpus []string) (devices []specs.LinuxDevice, err error) {
	if len(gpus) == 0 {
		return nil, nil
	}
	paths := []string{"/dev/nvidiactl", "/dev/nvidia-uvm"}
	for _, gpu := range gpus {
		minor := GPUFact(gpu, "Device Minor")
		if minor == "" {
			return nil, fmt.Errorf("NVIDIA's driver lists no GPU %q in /proc/driver/nvidia/gpus", gpu)
		}
		paths = append(paths, "/dev/nvidia"+minor)
	}
	for _, path := range paths {
		major, minor, err := deviceNumbers(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		devices = append(devices, specs.LinuxDevice{Path: path, Type: "c", Major: major, Minor: minor, FileMode: new(os.FileMode(0o666))})
	}
	return devices, nil
}

// GPUFact returns what NVIDIA's driver says under a heading, such as Model, of the GPU with that index or UUID.
func GPUFact(gpu, heading string) string {
	files, _ := filepath.Glob("/proc/driver/nvidia/gpus/*/information") // in the order of the bus, as nvidia-smi counts
	for index, file := range files {
		text, _ := os.ReadFile(file) // one that cannot be read has no facts
		if gpu != strconv.Itoa(index) && (!strings.HasPrefix(gpu, "GPU-") || !slices.Contains(strings.Fields(string(text)), gpu)) {
			continue
		}
		for line := range strings.Lines(string(text)) {
			if fact, ok := strings.CutPrefix(line, heading+":"); ok {
				return strings.TrimSpace(fact)
			}
		}
	}
	return ""
}
