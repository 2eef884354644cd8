package local

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/headway-gateway/headway/internal/sandboxes"
)

// Usage is what a box's processes on this machine take, runsc's included.
type Usage struct {
	// Memory is in bytes, with pages that processes share divided among them (PSS).
	Memory int64
	// CPU counts from its start, or from when it was last resumed.
	CPU time.Duration
}

// Usage is for a running box of this runtime.
func (r *Runtime) Usage(of sandboxes.Box) (Usage, error) {
	b, ok := of.(*box)
	if !ok {
		return Usage{}, errors.New("the sandbox is not on this machine")
	}
	b.mu.Lock()
	group := b.group
	b.mu.Unlock()
	if group == nil {
		return Usage{}, errors.New("the sandbox is not running")
	}
	usage := Usage{CPU: group.CPU()}
	for _, pid := range group.Processes() {
		if process, err := procfs.NewProc(pid); err == nil {
			pages, _ := process.ProcSMapsRollup() // one that has just ended has none
			usage.Memory += int64(pages.Pss)
		}
	}
	return usage, nil
}

// noteOrphans is for a gateway that is a container's first process, to which runsc's fall. Elsewhere init reaps them,
// and nothing here waits for that. To be a subreaper would bring it the orphans of replicas and jobs as well.
func (b *box) noteOrphans() {
	if os.Getpid() != 1 {
		return
	}
	for _, pid := range b.group.Processes() {
		if process, err := procfs.NewProc(pid); err == nil && !slices.Contains(b.orphans, pid) {
			if stat, err := process.Stat(); err == nil && stat.PPID == 1 {
				b.orphans = append(b.orphans, pid)
			}
		}
	}
}

func (b *box) reapOrphans() {
	for _, pid := range b.orphans {
		go func() { _, _ = syscall.Wait4(pid, nil, 0, nil) }()
	}
	b.orphans = nil
}
