package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// processes is the Runtime for plain ones. Each replica has a session of its own, so that it outlasts the gateway's
// death and gets no Ctrl-C while requests drain.
type processes struct {
	// children has the end of each that this gateway has started, by ID.
	children sync.Map
}

type child struct {
	ended chan struct{}
	err   error
}

func newProcesses() *processes { return new(processes) }

func (p *processes) Start(ctx context.Context, r *Replica) (err error) {
	boot, err := bootID()
	if err != nil {
		return err
	} else if r.Address, err = freeAddress(); err != nil {
		return err
	}
	args, env := r.Command(r.Address)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(append(os.Environ(), env...), markOf(r.ID))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = r.Log, r.Log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	leader, _ := readProcess(cmd.Process.Pid) // it is there until it has been waited for
	c := &child{ended: make(chan struct{})}
	p.children.Store(r.ID, c)
	go func() {
		c.err = cmd.Wait()
		close(c.ended)
	}()
	r.Handle = handleOf(leader, boot)
	if err := r.Save(); err != nil {
		return err
	} else if err := r.Await(ctx); err != nil {
		return err
	}
	return r.WarmUp(ctx)
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func (p *processes) Check(r *Replica) error {
	own, started := p.children.Load(r.ID)
	if !started {
		if leader, known := leaderOf(r.Handle); !known || !leader.runs() {
			return errors.New("its process has ended")
		}
		return nil
	}
	select {
	case <-own.(*child).ended:
		if err := own.(*child).err; err != nil {
			return fmt.Errorf("its process has ended: %w", err)
		}
		return errors.New("its process has ended without an error; the command must stay in the foreground")
	default:
		return nil
	}
}

// Stop asks first, and after a while insists. It looks again each time, since they may still be forking.
func (p *processes) Stop(ctx context.Context, r *Replica) error {
	const grace = 5 * time.Second
	defer p.children.Delete(r.ID)
	known := map[process]bool{}
	for began, ticks := time.Now(), time.Tick(25*time.Millisecond); ; {
		tree, err := treeOf(r.Record, known)
		if err != nil || len(tree) == 0 {
			return err
		}
		for _, member := range tree {
			if time.Since(began) > grace {
				_ = syscall.Kill(member.pid, syscall.SIGKILL) // one that is left shows in the next look
			} else if !known[member] {
				_ = syscall.Kill(member.pid, syscall.SIGTERM)
			}
			known[member] = true
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return fmt.Errorf("%d of its processes are left, %d among them", len(tree), tree[0].pid)
		}
	}
}
