//go:build linux

package agent

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A program is what to start.
type program struct {
	who  account
	args []string
	env  map[string]string
	dir  string
	// files become its descriptors from 0 on. With isTerminal, the first controls its session.
	files      []*os.File
	isTerminal bool
	// mostProcesses is its RLIMIT_NPROC, unless it is zero.
	mostProcesses int
}

// A process leads a session of its own.
type process struct {
	pid int
	// mark is its limit on resident memory, which no kernel enforces. All its descendants inherit it, so it finds those
	// that have left its session or lost their parent, without cgroups and without a process that watches them.
	mark uint64
	// ended is closed once status is set.
	ended  chan struct{}
	status syscall.WaitStatus
}

// A reaper waits for all children, orphans included. There is one, as the children belong to the whole process.
type reaper struct {
	mu      sync.Mutex
	running map[int]*process
}

var theReaper = sync.OnceValue(func() *reaper {
	r := &reaper{running: map[int]*process{}}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // PID 1 is one anyway
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go func() {
		for range deaths {
			for r.reapOne() {
			}
		}
	}()
	return r
})

func (r *reaper) reapOne() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if p := r.running[pid]; p != nil {
		delete(r.running, pid)
		p.status = status
		close(p.ended)
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

func (p program) start() (*process, error) {
	if info, err := os.Stat(p.dir); err != nil || !info.IsDir() {
		return nil, invalid.errorf("the working folder %s does not exist", p.dir)
	}
	path, err := p.find()
	if err != nil {
		return nil, err
	}
	var random [8]byte
	_, _ = rand.Read(random[:])
	started := &process{mark: 1<<61 | binary.BigEndian.Uint64(random[:])>>3, ended: make(chan struct{})}

	r := theReaper()
	r.mu.Lock()
	defer r.mu.Unlock()
	err = p.who.counted(func() (err error) {
		started.pid, err = p.fork(path, started.mark)
		return err
	})
	if errors.Is(err, syscall.EAGAIN) {
		return nil, exhausted.errorf("cannot start %s: the sandbox is at its limit of %d processes", path, p.mostProcesses)
	}
	if err != nil {
		return nil, invalid.errorf("cannot start %s in %s: %v", path, p.dir, err)
	}
	r.running[started.pid] = started
	return started, nil
}

func (p program) find() (string, error) {
	name := p.args[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, folder := range filepath.SplitList(p.env["PATH"]) {
		path := filepath.Join(folder, name)
		if !filepath.IsAbs(path) {
			path = filepath.Join(p.dir, path)
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", invalid.errorf("there is no program %q in the sandbox's PATH", name)
}

// fork has the agent take the child's limits for a moment, since Go runs no code of ours between fork and exec.
// Should the runtime need a thread just then and be refused, it tries again.
func (p program) fork(path string, mark uint64) (int, error) {
	attr := &syscall.ProcAttr{Dir: p.dir, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: p.isTerminal}}
	for name, value := range p.env {
		attr.Env = append(attr.Env, name+"="+value)
	}
	for _, file := range p.files {
		attr.Files = append(attr.Files, file.Fd())
	}
	most := uint64(p.mostProcesses)
	if id := uint32(p.who.id); id != 0 {
		attr.Sys.Credential = &syscall.Credential{Uid: id, Gid: id}
	} else if most > 0 {
		const agentThreads = 16 // they count as this account's processes
		most += agentThreads
	}
	for resource, soft := range map[int]uint64{unix.RLIMIT_RSS: mark, unix.RLIMIT_NPROC: most} {
		var own unix.Rlimit
		if soft == 0 || unix.Getrlimit(resource, &own) != nil || soft > own.Max {
			continue
		}
		if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: soft, Max: own.Max}); err != nil {
			return 0, fmt.Errorf("cannot set its limits: %w", err)
		}
		defer func() { _ = unix.Setrlimit(resource, &own) }()
	}
	pid, err := syscall.ForkExec(path, p.args, attr)
	if err == nil && most > 0 {
		// The agent could not have taken a hard limit back.
		_ = unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most}, nil)
	}
	return pid, err
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// signal sends it to the process's group, as a terminal would.
func (p *process) signal(signal syscall.Signal) {
	if !p.hasEnded() {
		_ = syscall.Kill(-p.pid, signal)
	}
}

// killTree returns once the process and all its descendants are gone.
func (p *process) killTree() {
	p.signal(syscall.SIGKILL)
	for giveUp := time.Now().Add(5 * time.Second); p.killMarked() && time.Now().Before(giveUp); {
		time.Sleep(2 * time.Millisecond)
	}
}

func (p *process) killMarked() (found bool) {
	mark := fmt.Appendf(nil, " %d ", p.mark)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		if limits, _ := os.ReadFile("/proc/" + entry.Name() + "/limits"); bytes.Contains(limits, mark) {
			found = syscall.Kill(pid, syscall.SIGKILL) == nil || found
		}
	}
	return found
}

// exitCode is the one that a shell would report.
func (p *process) exitCode() int {
	if p.status.Signaled() {
		return 128 + int(p.status.Signal())
	}
	return p.status.ExitStatus()
}

func (p *process) outcome() string {
	if p.status.Signaled() {
		return "signal: " + p.status.Signal().String()
	}
	return fmt.Sprintf("exit status %d", p.status.ExitStatus())
}
