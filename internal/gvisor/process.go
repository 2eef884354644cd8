package gvisor

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
)

// Alive reports whether the sandbox with that Running.Process still runs. It reads one small file.
func Alive(process string) bool {
	pid, _, _ := strings.Cut(process, " ")
	return process != "" && identify(pid) == process
}

// identify names a live process in a way that no later one shares, even after a reboot. It is empty for a dead one.
func identify(pid string) string {
	const stateField, startField = 0, 19 // counted from the end of the name
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) <= startField || fields[stateField] == "Z" {
		return ""
	}
	return pid + " " + fields[startField] + " " + bootID()
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // the start time alone nearly does
	return strings.TrimSpace(string(id))
})

// killAll kills the runsc processes that have the flag, and reports whether there were any.
func killAll(flag string) (found bool) {
	entries, _ := os.ReadDir("/proc") // where there is none, no sandbox runs
	hasFlag := func(pid string) bool {
		line, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		return bytes.Contains(line, []byte("\x00"+flag+"\x00"))
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !hasFlag(entry.Name()) {
			continue
		}
		// The second look comes once the process is held, so that a number used anew is not hit.
		if process, err := os.FindProcess(pid); err == nil {
			if hasFlag(entry.Name()) {
				found = true
				_ = process.Kill() // it may just have ended
			}
			_ = process.Release()
		}
	}
	return found
}
