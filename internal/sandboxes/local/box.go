package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/headway-gateway/headway/internal/gvisor"
	"github.com/headway-gateway/headway/internal/sandboxes/local/cgroup"
)

// killLimit is how long processes get to die.
const killLimit = 30 * time.Second

var (
	errDestroyed = errors.New("the sandbox was destroyed")
	errPaused    = errors.New("the sandbox is paused")
)

// A box is a sandboxes.Box.
type box struct {
	runtime *Runtime
	name    string
	recipe  recipe
	ended   chan struct{}

	// turn is held through each change between running, paused and ended. Such a change also holds mu to write below.
	turn sync.Mutex
	// orphans are its processes that have fallen to this one to reap.
	orphans []int

	mu sync.Mutex
	// group is nil while it has no processes, and line while it takes no calls.
	group  cgroup.Group
	line   *line
	frozen bool
	cause  error
}

// newName has a fixed length, since runsc takes an ID for a prefix.
func newName() string { return nameOf(rand.Text()) }

func (r *Runtime) newBox(name string, c recipe) *box {
	return &box{runtime: r, name: name, recipe: c, ended: make(chan struct{})}
}

func (b *box) path(names ...string) string {
	return b.runtime.path(boxes, b.name, filepath.Join(names...))
}

func (b *box) sandbox() gvisor.Sandbox {
	return gvisor.Sandbox{Runsc: b.runtime.path(runscs, b.recipe.Runsc), ID: b.name, Dir: b.path("run")}
}

func (b *box) Name() string           { return b.name }
func (b *box) Ended() <-chan struct{} { return b.ended }

func (b *box) Cause() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cause
}

func (b *box) Dial(ctx context.Context) (net.Conn, error) {
	l, err := b.wake()
	if err != nil {
		return nil, err
	}
	return l.Dial(ctx)
}

func (b *box) wake() (*line, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.cause != nil:
		return nil, b.cause
	case b.line == nil:
		return nil, errPaused
	case b.frozen:
		if err := b.group.Freeze(false); err != nil {
			return nil, err
		}
		b.frozen = false
	}
	return b.line, nil
}

// attach has it take calls over the line, and end when that does.
func (b *box) attach(l *line) {
	b.mu.Lock()
	b.line = l
	b.mu.Unlock()
	go func() {
		<-l.Done()
		b.turn.Lock()
		defer b.turn.Unlock()
		if b.line == l {
			_ = b.end(context.Background(), b.explain(errors.New("the sandbox's agent ended"))) // Destroy will try again
		}
	}()
}

func (b *box) detach() {
	b.mu.Lock()
	l := b.line
	b.line = nil
	b.mu.Unlock()
	l.hangUp()
}

// release lets it run on without this gateway.
func (b *box) release() {
	b.turn.Lock()
	defer b.turn.Unlock()
	_, _ = b.wake() // a frozen one could not even be killed
	b.detach()
}

// explain returns a better cause of a failure, if the kernel knows one.
func (b *box) explain(err error) error {
	switch {
	case b.group == nil:
	case b.group.RanOutOfMemory():
		return fmt.Errorf("the sandbox ran out of its %d MiB of memory", b.recipe.Memory>>20)
	case b.group.RanOutOfThreads():
		return errors.New("the sandbox ran too many processes")
	}
	return err
}

func (b *box) end(ctx context.Context, cause error) error {
	b.mu.Lock()
	if b.cause == nil {
		b.cause = cause
		close(b.ended)
	}
	b.mu.Unlock()
	return b.stop(ctx)
}

// stop ends its processes, and removes what they had.
func (b *box) stop(ctx context.Context) error {
	b.detach()
	if b.group != nil {
		ctx, cancel := context.WithTimeout(ctx, killLimit)
		defer cancel()
		b.noteOrphans()
		if err := b.group.Destroy(ctx); err != nil {
			return err
		}
		b.reapOrphans()
		if parent := b.group.Parent(); !parent.Is(b.runtime.cgroups) {
			_ = parent.Remove() // an earlier gateway's, which goes with its last box
		}
		b.setGroup(nil)
	}
	return b.sandbox().Forget()
}

func (b *box) setGroup(group cgroup.Group) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.group, b.frozen = group, false
}

func (b *box) Destroy(ctx context.Context) error {
	b.turn.Lock()
	defer b.turn.Unlock()
	if err := b.end(ctx, errDestroyed); err != nil {
		return err
	}
	if err := os.RemoveAll(b.path()); err != nil {
		return err
	}
	b.runtime.mu.Lock()
	defer b.runtime.mu.Unlock()
	delete(b.runtime.boxes, b.name)
	return nil
}
