package child

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A process is told from a later one of the same number by when it began, in ticks since the boot.
type process struct {
	pid   int
	began uint64
}

type processInfo struct {
	process
	parent, session int
	dead            bool
}

const markPrefix = "HEADWAY_CHILD="

func bootID() (string, error) {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", errors.New("finding all of a program's processes needs Linux's /proc")
	}
	return string(bytes.TrimSpace(text)), nil
}

func handleOf(leader processInfo, boot string) Handle {
	return Handle{"pid": strconv.Itoa(leader.pid), "began": strconv.FormatUint(leader.began, 10), "boot": boot}
}

func leaderOf(handle Handle) (leader process, known bool) {
	boot, err := bootID()
	leader.pid, _ = strconv.Atoi(handle["pid"])
	leader.began, _ = strconv.ParseUint(handle["began"], 10, 64)
	return leader, err == nil && handle["boot"] == boot && leader.pid > 1
}

func (p process) runs() bool {
	now, exists := readProcess(p.pid)
	return exists && now.process == p && !now.dead
}

func readProcess(pid int) (_ processInfo, exists bool) {
	// The fields are counted from after its name, which may hold anything.
	const state, parent, session, threads, began = 0, 1, 3, 17, 19
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if err != nil || len(fields) <= began {
		return processInfo{}, false
	}
	p := processInfo{process: process{pid: pid}, dead: fields[state] == "Z" && fields[threads] == "1"} // its memory goes with its last thread
	p.parent, _ = strconv.Atoi(fields[parent])
	p.session, _ = strconv.Atoi(fields[session])
	p.began, _ = strconv.ParseUint(fields[began], 10, 64)
	return p, true
}

// treeOf finds a child's processes in every way that works for some: a worker may have left the session,
// written its title over its environment, or lost its parent.
func treeOf(id string, h Handle, known map[process]bool) (tree []process, _ error) {
	entries, err := os.ReadDir("/proc")
	if err != nil && h != nil {
		return nil, err
	}
	leader, hasSession := leaderOf(h)
	if now, exists := readProcess(leader.pid); exists && now.process != leader {
		hasSession = false
	}
	children := map[int][]process{}
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		switch p, exists := readProcess(pid); {
		case !exists || p.dead || pid == os.Getpid():
		case known[p.process] || hasSession && p.session == leader.pid && p.began >= leader.began || markOn(pid) == id:
			tree = append(tree, p.process)
		default:
			children[p.parent] = append(children[p.parent], p.process)
		}
	}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].pid]...)
	}
	return tree, nil
}

func markOn(pid int) (id string) {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // other users' cannot be read, and are not ours
	for pair := range strings.SplitSeq(string(environment), "\x00") {
		if id, found := strings.CutPrefix(pair, markPrefix); found {
			return id
		}
	}
	return ""
}
