//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const mostFollowers = 16

// A command is a process that clients started, and may follow and feed.
type command struct {
	*process
	config commandConfig
	tag    string
	// input is nil if it has none. feeding holds a token while one call writes to it.
	input      *os.File
	isTerminal bool
	feeding    chan struct{}

	mostOutput int
	printed    atomic.Int64
	// cause is why the agent killed it, and killed is closed once its whole tree is gone.
	cause  atomic.Pointer[error]
	killed chan struct{}

	// publishing keeps the end from overtaking output. Unlike mu, it is held while a slow follower is waited for.
	publishing sync.Mutex
	mu         sync.Mutex
	followers  []*follower
	isOver     bool
}

type follower struct {
	events chan object
	gone   chan struct{}
}

var errTimedOut = errors.New("it ran past its timeout")

// launch starts a command. Its output waits in the pipes until run is called.
func (a *agent) launch(who account, request startRequest) (c *command, outputs map[string]*os.File, err error) {
	c = &command{
		config: request.Process, tag: request.Tag, isTerminal: request.PTY != nil,
		feeding: make(chan struct{}, 1), mostOutput: a.setup.Output, killed: make(chan struct{}),
	}
	var pipes plumbing
	switch {
	case c.isTerminal:
		c.input = pipes.terminal(who, request.PTY.Size)
		outputs = map[string]*os.File{"pty": c.input}
	case request.Stdin == nil || *request.Stdin:
		c.input = pipes.input(who)
	default:
		pipes.noInput()
	}
	if !c.isTerminal {
		outputs = map[string]*os.File{"stdout": pipes.output(who), "stderr": pipes.output(who)}
	}
	dir := who.resolve(c.config.Cwd)
	if c.config.Cwd == "" && who != a.accounts.user {
		if _, err := os.Stat(dir); err != nil {
			dir = "/"
		}
	}
	c.process, err = pipes.start(program{
		who: who, args: append([]string{c.config.Cmd}, c.config.Args...), env: a.environment(who, a.claim.Load(), c.config.Envs),
		dir: dir, isTerminal: c.isTerminal, mostProcesses: a.setup.Processes,
	})
	return c, outputs, err
}

// run passes on the command's output and its end. The deadline, unless it is zero, holds whether or not anyone follows.
func (c *command) run(outputs map[string]*os.File, deadline time.Time, unlist func()) {
	var taps []*tap
	for name, file := range outputs {
		taps = append(taps, newTap(file, func(output []byte) { c.print(name, output) }))
	}
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-c.ended:
	case <-timeout:
		c.kill(errTimedOut)
		<-c.ended
	}
	if c.input != nil && !c.isTerminal {
		closeAll(c.input)
	}
	for _, tap := range taps {
		tap.flush()
	}
	if c.cause.Load() != nil {
		<-c.killed
	}
	unlist()
	c.finish()
}

func (c *command) kill(cause error) {
	if c.cause.CompareAndSwap(nil, &cause) {
		c.killTree()
		close(c.killed)
	}
	<-c.killed
}

type outputLimitError int

func (limit outputLimitError) Error() string {
	return fmt.Sprintf("it printed more than the sandbox's limit of %d bytes", int(limit))
}

func (c *command) print(name string, output []byte) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	room := c.mostOutput - int(c.printed.Add(int64(len(output)))) + len(output)
	if len(output) > room {
		c.kill(outputLimitError(c.mostOutput))
	}
	if room > 0 {
		c.publish(dataEvent(name, slices.Clone(output[:min(room, len(output))])))
	}
}

func dataEvent(name string, output []byte) object {
	return object{"event": object{"data": object{name: output}}}
}

// publish waits for each follower, so that a slow one slows the command as a pipe would, and misses nothing.
func (c *command) publish(event object) {
	c.mu.Lock()
	followers := slices.Clone(c.followers)
	c.mu.Unlock()
	for _, f := range followers {
		select {
		case f.events <- event:
		case <-f.gone:
		}
	}
}

func (c *command) finish() {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.mu.Lock()
	c.isOver = true
	c.mu.Unlock()

	end := object{"exitCode": c.exitCode(), "exited": c.status.Exited(), "status": c.outcome()}
	if c.exitCode() != 0 {
		end["error"] = c.outcome()
	}
	if cause := c.cause.Load(); cause != nil && *cause != nil {
		// It may have exited before the agent saw the excess, and cut output must not pass for a success.
		const killed = 137
		message := "the command was killed: " + (*cause).Error()
		end["exitCode"], end["error"] = killed, message
		if !c.isTerminal { // the SDK for Python shows only this
			c.publish(dataEvent("stderr", []byte("\n"+message+"\n")))
		}
	}
	c.publish(object{"event": object{"end": end}})

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.followers {
		close(f.events)
	}
	c.followers = nil
}

func (c *command) follow() (*follower, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isOver {
		return nil, notFound.errorf("the command %d has ended", c.pid)
	}
	if len(c.followers) >= mostFollowers {
		return nil, exhausted.errorf("the command %d already has %d connections, which is the most", c.pid, mostFollowers)
	}
	f := &follower{events: make(chan object, 8), gone: make(chan struct{})}
	c.followers = append(c.followers, f)
	return f, nil
}

func (c *command) unfollow(f *follower) {
	close(f.gone)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.followers = slices.DeleteFunc(c.followers, func(other *follower) bool { return other == f })
}

// feed waits for the command to take the input, for as long as the call lasts.
func (c *command) feed(ctx context.Context, input []byte) error {
	if c.input == nil {
		return unfit.errorf("the command %d was started without standard input", c.pid)
	}
	select {
	case c.feeding <- struct{}{}:
		defer func() { <-c.feeding }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := writeUntil(ctx, c.input, input)
	if err != nil && ctx.Err() == nil {
		return unfit.errorf("the standard input of the command %d is closed", c.pid)
	}
	return err
}

func writeUntil(ctx context.Context, file *os.File, data []byte) error {
	_ = file.SetWriteDeadline(time.Time{})
	expired := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = file.SetWriteDeadline(time.Now())
		close(expired)
	})
	_, err := file.Write(data)
	if !stop() {
		<-expired
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	return err
}
