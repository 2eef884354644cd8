// Package cgroup limits, measures and ends groups of processes, with either version of Linux's cgroups.
package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A Group has a folder for each controller in version 1, and one under the key "unified" in version 2. It is stored.
type Group map[string]string

const unified = "unified"

// Weights are shares of a busy CPU among siblings, where a thread or a group has 100 by default.
const (
	LeastWeight  = 1
	NormalWeight = 100
)

// Limits bound a group. A CPU of zero is no bound.
type Limits struct {
	Memory  int64
	CPU     float64
	Threads int
	Weight  int
}

func (g Group) isUnified() bool { return g[unified] != "" }

// folders has no repeats, although controllers may share one.
func (g Group) folders() []string { return slices.Compact(slices.Sorted(maps.Values(g))) }

func (g Group) path(file string) string {
	controller, _, _ := strings.Cut(file, ".")
	return filepath.Join(cmp.Or(g[unified], g[controller], g["pids"]), file)
}

func (g Group) write(file string, value any) error { return write(g.path(file), value) }

// writeIfThere is for what some kernels lack.
func (g Group) writeIfThere(file string, value any) error { return unlessMissing(g.write(file, value)) }

func write(path string, value any) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(file, value)
	return errors.Join(err, file.Close())
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func fieldsOf(path string) []string {
	text, _ := os.ReadFile(path) // a group that is gone has nothing to say
	return strings.Fields(string(text))
}

// count returns the number after the key in a file, or its first for an empty key.
func (g Group) count(file, key string) (n int64) {
	fields := fieldsOf(g.path(file))
	if at := slices.Index(fields, key) + 1; at < len(fields) && (at > 0 || key == "") {
		n, _ = strconv.ParseInt(fields[at], 10, 64)
	}
	return n
}

// Child names a group within this one.
func (g Group) Child(name string) Group {
	child := Group{}
	for controller, folder := range g {
		child[controller] = filepath.Join(folder, name)
	}
	return child
}

// Parent names the group that this one is in.
func (g Group) Parent() Group { return g.Child("..") }

// Children lists the names of the groups within this one, even half-made ones.
func (g Group) Children() (names []string) {
	for _, folder := range g.folders() {
		entries, _ := os.ReadDir(folder) // a missing one has none
		for _, entry := range entries {
			if entry.IsDir() {
				names = append(names, entry.Name())
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Make makes it, unless it exists.
func (g Group) Make() error {
	for _, folder := range g.folders() {
		if err := os.Mkdir(folder, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// Limit replaces its limits. Swap gives no way round them.
func (g Group) Limit(l Limits) error {
	const period = 100_000 // microseconds
	quota := int64(l.CPU * period)
	common := errors.Join(g.write("pids.max", l.Threads), g.weigh(l.Weight))
	if g.isUnified() {
		bound := "max"
		if quota > 0 {
			bound = strconv.FormatInt(quota, 10)
		}
		return errors.Join(common, g.write("cpu.max", fmt.Sprint(bound, " ", period)), g.write("memory.max", l.Memory),
			g.writeIfThere("memory.swap.max", 0), g.writeIfThere("memory.oom.group", 1))
	}
	cpu := g.write("cpu.cfs_quota_us", cmp.Or(quota, -1))
	if errors.Is(cpu, syscall.EINVAL) { // more than a group above has, whose limit holds
		cpu = g.write("cpu.cfs_quota_us", -1)
	}
	// The limit with swap must never be below the one without.
	return errors.Join(common, cpu, g.writeIfThere("memory.memsw.limit_in_bytes", -1),
		g.write("memory.limit_in_bytes", l.Memory), g.writeIfThere("memory.memsw.limit_in_bytes", l.Memory))
}

func (g Group) weigh(weight int) error {
	if g.isUnified() {
		return g.write("cpu.weight", weight)
	}
	return g.write("cpu.shares", weight*1024/NormalWeight)
}

// Add moves a process into it.
func (g Group) Add(pid int) error {
	for _, folder := range g.folders() {
		if err := write(filepath.Join(folder, "cgroup.procs"), pid); err != nil {
			return err
		}
	}
	return nil
}

// Freeze stops its processes where they are, or lets them go on.
func (g Group) Freeze(frozen bool) error {
	switch {
	case g.isUnified() && frozen:
		return g.write("cgroup.freeze", 1)
	case g.isUnified():
		return g.write("cgroup.freeze", 0)
	case frozen:
		return g.write("freezer.state", "FROZEN")
	}
	return g.write("freezer.state", "THAWED")
}

// Processes lists those in it that live.
func (g Group) Processes() (pids []int) {
	for _, field := range fieldsOf(g.path("cgroup.procs")) {
		if pid, _ := strconv.Atoi(field); pid > 0 { // one in another namespace shows as 0
			pids = append(pids, pid)
		}
	}
	return pids
}

// RanOutOfMemory reports whether the kernel has killed in it for memory.
func (g Group) RanOutOfMemory() bool {
	if g.isUnified() {
		return g.count("memory.events", "oom_kill") > 0
	}
	return g.count("memory.oom_control", "oom_kill") > 0
}

// RanOutOfThreads reports whether it has been refused one.
func (g Group) RanOutOfThreads() bool { return g.count("pids.events", "max") > 0 }

// CPU is all that its processes have used.
func (g Group) CPU() time.Duration {
	if g.isUnified() {
		return time.Duration(g.count("cpu.stat", "usage_usec")) * time.Microsecond
	}
	return time.Duration(g.count("cpuacct.usage", ""))
}

// Destroy kills its processes and removes it, however much of it was made.
func (g Group) Destroy(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		g.kill()
		err := g.Remove()
		if !errors.Is(err, syscall.EBUSY) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("processes outlast SIGKILL: %w", err)
		}
	}
}

// kill ignores errors, since what is left shows when the group cannot be removed.
func (g Group) kill() {
	if g.isUnified() && g.write("cgroup.kill", 1) == nil {
		return
	}
	// A second look comes once each process is held, so that a number used anew is not hit.
	var held []*os.Process
	for _, pid := range g.Processes() {
		if process, err := os.FindProcess(pid); err == nil {
			held = append(held, process)
		}
	}
	members := g.Processes()
	for _, process := range held {
		if slices.Contains(members, process.Pid) {
			_ = process.Kill()
		}
		_ = process.Release()
	}
	// To die, they need to run.
	_, _, _ = g.Freeze(false), g.weigh(NormalWeight), g.writeIfThere("cpu.cfs_quota_us", -1)
}

// Remove fails if anything is in it.
func (g Group) Remove() error {
	// The folder that lists its processes goes first, so that the others stay for as long as it has any.
	for _, folder := range append([]string{filepath.Dir(g.path("cgroup.procs"))}, g.folders()...) {
		if err := unlessMissing(syscall.Rmdir(folder)); err != nil {
			return &fs.PathError{Op: "rmdir", Path: folder, Err: err}
		}
	}
	return nil
}

// Is reports whether the two are one.
func (g Group) Is(other Group) bool { return maps.Equal(g, other) }
