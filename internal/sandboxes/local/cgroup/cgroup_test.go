package cgroup

import (
	"os"
	"strings"
	"testing"
)

func TestTheOwnGroupIsFoundInEitherVersion(t *testing.T) {
	const second = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
	if own, top := locate(second, "0::/system.slice/a.service\n"); own[unified] != "/sys/fs/cgroup/system.slice/a.service" || top[unified] != "/sys/fs/cgroup" {
		t.Errorf("got %v in %v", own, top)
	}
	mounts, memberships := second, "0::/\n"
	for _, name := range []string{"cpu,cpuacct", "freezer", "memory", "pids"} {
		mounts += "31 25 0:27 /pod /c/" + name + " rw - cgroup cgroup rw," + name + "\n"
		memberships += "1:" + name + ":/pod/own\n"
	}
	if own, _ := locate(mounts, memberships); own["cpuacct"] != "/c/cpu,cpuacct/own" || len(own.folders()) != 4 {
		t.Errorf("got %v", own)
	}
}

// Plain files stand in for the kernel's, which test/interop uses in whichever version the machine has.
func TestLimitsAreWrittenAsVersionTwoReadsThem(t *testing.T) {
	g := Group{unified: t.TempDir()}
	want := map[string]string{"pids.max": "9", "cpu.weight": "100", "cpu.max": "50000 100000", "memory.max": "1024", "memory.oom.group": "1"}
	for file := range want {
		if err := os.WriteFile(g.path(file), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := g.Limit(Limits{Memory: 1024, CPU: 0.5, Threads: 9, Weight: NormalWeight}); err != nil {
		t.Fatal(err)
	}
	for file, want := range want {
		if got := strings.Join(fieldsOf(g.path(file)), " "); got != want {
			t.Errorf("%s has %q, want %q", file, got, want)
		}
	}
}
