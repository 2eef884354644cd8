package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Drain refuses further claims, and waits until no call is open or ctx ends. Some calls never end by themselves.
func (m *Manager) Drain(ctx context.Context) {
	m.halt()
	for looks := time.Tick(50 * time.Millisecond); slices.ContainsFunc(m.all(), func(s *Sandbox) bool { return len(s.calls) > 0 }); {
		select {
		case <-looks:
		case <-ctx.Done():
			return
		}
	}
}

// Park refuses further claims, and pauses the claimed sandboxes so that none runs without its timeout being watched.
// The next gateway resumes each at its next call. Those that ctx leaves no time for run on.
func (m *Manager) Park(ctx context.Context) {
	m.halt()
	var pauses errgroup.Group
	pauses.SetLimit(2 * runtime.GOMAXPROCS(0))
	for _, s := range m.all() {
		pauses.Go(func() error {
			err := context.Cause(ctx)
			if err == nil {
				err = s.change(ctx, func(ctx context.Context, r *Record) error {
					return cmp.Or(s.putToSleep(ctx), m.records.write(*r, true))
				})
			}
			if r := s.Record(); err != nil && !errors.Is(err, ErrGone) && !r.Paused {
				m.Log.Warn("a sandbox is left running", "name", r.Box, "cause", err)
			}
			return nil
		})
	}
	_ = pauses.Wait() // none fails
}

func (m *Manager) halt() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.work.Wait()
}

// Close removes the warm boxes, and leaves the claimed ones as they are.
func (m *Manager) Close() {
	m.halt()
	for _, s := range m.all() {
		s.turn <- struct{}{}
		s.gone = true
		s.sleep()
		<-s.turn
	}
	m.Supply.Close()
}
