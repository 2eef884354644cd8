// Package child runs programs that may outlast the gateway, and finds them again. Each has a session of its own,
// so it gets no Ctrl-C, and a mark in its environment. It needs Linux's /proc.
package child

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

// A Handle names a process for good. It is stored, so its keys never change.
type Handle map[string]string

// Start starts the command under an ID that nothing else has. The caller must Wait for it, or Reap it.
func Start(cmd *exec.Cmd, id string) (Handle, error) {
	boot, err := bootID()
	if err != nil {
		return nil, err
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.Env, cmd.SysProcAttr.Setsid = append(cmd.Env, markPrefix+id), true
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	leader, _ := readProcess(cmd.Process.Pid) // it is there until it has been waited for
	return handleOf(leader, boot), nil
}

// Reap waits for a command in the background, for a caller that learns of its end another way.
func Reap(cmd *exec.Cmd) { go func() { _ = cmd.Wait() }() }

// Runs reports whether the process that was started still does.
func (h Handle) Runs() bool {
	leader, known := leaderOf(h)
	return known && leader.runs()
}

// Stop returns nil once all that the ID's process has started is gone. The handle may be nil. It asks first, and after
// the grace insists. What they start meanwhile is not asked, since it may be saving their work.
func Stop(ctx context.Context, id string, h Handle, grace time.Duration) error {
	known := map[process]bool{}
	for began, pause := time.Now(), 5*time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		tree, err := treeOf(id, h, known)
		if err != nil || len(tree) == 0 {
			return err
		}
		first := len(known) == 0
		for _, member := range tree {
			if time.Since(began) > grace {
				_ = syscall.Kill(member.pid, syscall.SIGKILL) // one that is left shows in the next look
			} else if first {
				_ = syscall.Kill(member.pid, syscall.SIGTERM)
			}
			known[member] = true
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("%d of its processes are left, %d among them", len(tree), tree[0].pid)
		}
	}
}

// IDOf returns that of the child which a process belongs to, or nothing.
func IDOf(pid int) string {
	for p, exists := readProcess(pid); exists; p, exists = readProcess(p.parent) {
		if id := markOn(p.pid); id != "" {
			return id
		}
	}
	return ""
}
