//go:build linux

package agent

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"syscall"
)

type commandConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminalConfig struct{ Size terminalSize }

type startRequest struct {
	Process commandConfig
	PTY     *terminalConfig
	Tag     string
	// Stdin is true when absent.
	Stdin *bool
}

// A commandRequest holds the fields of all calls about a running command.
type commandRequest struct {
	Process struct {
		PID int
		Tag string
	}
	Input struct{ Stdin, PTY []byte }
	PTY   *terminalConfig
	// Signal is a name or a number, as in any enum of protobuf's JSON.
	Signal any
}

// An inputFrame with neither part only keeps the stream alive.
type inputFrame struct{ Start, Data *commandRequest }

func (a *agent) startCommand(s stream, r *http.Request, request startRequest) error {
	who, err := a.accounts.of(r)
	if err != nil {
		return err
	}
	if request.Process.Cmd == "" {
		return invalid.errorf("the request names no program")
	}
	if err := checkEnv(request.Process.Envs); err != nil {
		return err
	}
	var c *command
	var outputs map[string]*os.File
	var first *follower
	err = a.commands.create(func() (pid int, _ *command, err error) {
		if c, outputs, err = a.launch(who, request); err != nil {
			return 0, nil, err
		}
		first, err = c.follow()
		return c.pid, c, err
	})
	if err != nil {
		return err
	}
	deadline, _ := r.Context().Deadline()
	go c.run(outputs, deadline, func() { a.commands.remove(c.pid, c) })

	err = relayCommand(s, r, c, first)
	if !c.hasEnded() && errors.Is(err, context.DeadlineExceeded) {
		c.kill(errTimedOut)
	}
	if cause := c.cause.Load(); cause != nil && errors.Is(*cause, errTimedOut) {
		<-c.killed
		return late.errorf("the command ran past its timeout, and was killed with all that it had started")
	}
	return err
}

func (a *agent) followCommand(s stream, r *http.Request, request commandRequest) error {
	c, err := a.findCommand(request)
	if err != nil {
		return err
	}
	f, err := c.follow()
	if err != nil {
		return err
	}
	return relayCommand(s, r, c, f)
}

func relayCommand(s stream, r *http.Request, c *command, f *follower) error {
	defer c.unfollow(f)
	finishReading(r)
	if err := s.send(object{"event": object{"start": object{"pid": c.pid}}}); err != nil {
		return err
	}
	return s.relay(r, f.events, object{"event": object{"keepalive": object{}}})
}

// finishReading lets the server notice a client that leaves, for which it watches only after the body's end.
func finishReading(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, mostMessage) }

func (a *agent) findCommand(request commandRequest) (*command, error) {
	tag := request.Process.Tag
	if tag == "" {
		return a.commands.get(request.Process.PID)
	}
	for _, c := range a.commands.sorted() {
		if c.tag == tag {
			return c, nil
		}
	}
	return nil, notFound.errorf("no command has the tag %q", tag)
}

func (a *agent) listCommands(*http.Request, struct{}) (object, error) {
	list := []object{}
	for _, c := range a.commands.sorted() {
		info := object{"pid": c.pid, "config": c.config}
		if c.tag != "" {
			info["tag"] = c.tag
		}
		list = append(list, info)
	}
	return object{"processes": list}, nil
}

func (a *agent) sendInput(r *http.Request, request commandRequest) (object, error) {
	c, err := a.findCommand(request)
	if err != nil {
		return nil, err
	}
	return object{}, c.feed(r.Context(), append(request.Input.Stdin, request.Input.PTY...))
}

func (a *agent) streamInput(s stream, r *http.Request, frame inputFrame) error {
	if frame.Start == nil {
		return invalid.errorf("a stream of input must first name its command")
	}
	c, err := a.findCommand(*frame.Start)
	for err == nil {
		frame = inputFrame{}
		if err = readFrame(r.Body, &frame); errors.Is(err, io.EOF) {
			return s.send(object{})
		}
		if err == nil && frame.Data != nil {
			err = c.feed(r.Context(), append(frame.Data.Input.Stdin, frame.Data.Input.PTY...))
		}
	}
	return err
}

func (a *agent) closeStdin(_ *http.Request, request commandRequest) (object, error) {
	c, err := a.findCommand(request)
	if err != nil {
		return nil, err
	}
	if c.isTerminal {
		return nil, unfit.errorf("a terminal's input cannot be closed: send it Ctrl-D")
	}
	closeAll(c.input)
	return object{}, nil
}

func (a *agent) sendSignal(_ *http.Request, request commandRequest) (object, error) {
	c, err := a.findCommand(request)
	if err != nil {
		return nil, err
	}
	switch request.Signal {
	case "SIGNAL_SIGKILL", float64(syscall.SIGKILL):
		c.kill(nil)
		a.commands.remove(c.pid, c)
	case "SIGNAL_SIGTERM", float64(syscall.SIGTERM):
		c.signal(syscall.SIGTERM)
	default:
		return nil, invalid.errorf("the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL")
	}
	return object{}, nil
}

func (a *agent) resizeTerminal(_ *http.Request, request commandRequest) (object, error) {
	c, err := a.findCommand(request)
	if err != nil || request.PTY == nil {
		return object{}, err
	}
	if !c.isTerminal {
		return nil, unfit.errorf("the command %d has no terminal", c.pid)
	}
	terminal, _ := c.input.SyscallConn()
	if terminal.Control(func(fd uintptr) { err = request.PTY.Size.apply(int(fd)) }) != nil {
		return nil, unfit.errorf("the command %d has closed its terminal", c.pid)
	}
	return object{}, err
}
