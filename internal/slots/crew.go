package slots

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// mostErrands bounds the goroutines that a hung disk, which heeds no context, can hold on to.
	mostErrands = 256
	// transferLimit is for work that no request waits for.
	transferLimit = 10 * time.Minute
)

var (
	errOverworked = errors.New("too many transfers are under way")
	errTooSlow    = errors.New("it took longer than was worth waiting")
)

// A crew runs goroutines until it is stopped.
type crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	errands chan struct{}

	starting sync.Mutex
	running  sync.WaitGroup
}

func newCrew() *crew {
	ctx, cancel := context.WithCancel(context.Background())
	return &crew{ctx: ctx, cancel: cancel, errands: make(chan struct{}, mostErrands)}
}

// run reports false if the crew has been stopped.
func (c *crew) run(work func()) bool {
	c.starting.Lock()
	defer c.starting.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.running.Go(work)
	return true
}

// errand starts work with a time limit. Its outcome need not be awaited.
func (c *crew) errand(work func(context.Context) error) <-chan error {
	outcome := make(chan error, 1)
	select {
	case c.errands <- struct{}{}:
	default:
		outcome <- errOverworked
		return outcome
	}
	if !c.run(func() {
		ctx, cancel := context.WithTimeout(c.ctx, transferLimit)
		defer cancel()
		outcome <- work(ctx)
		<-c.errands
	}) {
		outcome <- c.ctx.Err()
	}
	return outcome
}

// within returns by the end of ctx, even if the work does not heed that.
func (c *crew) within(ctx context.Context, work func() error) error {
	return outcomeOf(ctx, c.errand(func(context.Context) error { return work() }))
}

func outcomeOf(ctx context.Context, outcome <-chan error) error {
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *crew) stop() {
	const patience = 5 * time.Second
	c.starting.Lock()
	c.cancel()
	c.starting.Unlock()
	ended := make(chan struct{})
	go func() {
		c.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(patience):
	}
}

// awaitAll reports whether they were all closed in time.
func awaitAll(ctx context.Context, events ...<-chan struct{}) bool {
	for _, event := range events {
		select {
		case <-event:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// awaitUntil polls, and so is for waits that are rare.
func awaitUntil(ctx context.Context, done func() bool) {
	for !done() && sleep(ctx, 10*time.Millisecond) {
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
