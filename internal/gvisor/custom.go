package gvisor

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// An Attachment ties a sandbox to this machine. Each part may be nil.
type Attachment struct {
	Stdin, Stdout, Stderr *os.File
	// Adopt is given runsc's process before that has done anything, so that a cgroup can hold all that it starts.
	Adopt func(pid int) error
}

func (a Attachment) run(command *exec.Cmd) error {
	if a.Stdin != nil {
		command.Stdin = a.Stdin
	}
	if a.Stdout != nil {
		command.Stdout = a.Stdout
	}
	if a.Stderr != nil {
		command.Stderr = a.Stderr
	}
	if a.Adopt == nil {
		return command.Run()
	}
	command.Env = []string{} // the gateway's has keys in it
	if err := startHeld(command, a.Adopt); err != nil {
		return err
	}
	return command.Wait()
}

// Run is Start for a caller that makes its own bundle, chooses its own flags, and ends the processes itself.
func (s Sandbox) Run(ctx context.Context, bundle specs.Spec, flags []string, image string, with Attachment) error {
	text, err := json.Marshal(bundle)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(s.Dir, "config.json"), text, 0o600); err != nil {
		return err
	}
	return s.runsc(ctx, with, flags, startArgs(s.Dir, image)...)
}

// Save writes the sandbox to a folder. It runs on, so a failure loses nothing.
func (s Sandbox) Save(ctx context.Context, flags []string, image string) error {
	return s.runsc(ctx, Attachment{}, flags, append(checkpointArgs(image), "--leave-running")...)
}

// Platforms lists those that this build of runsc has.
func Platforms(ctx context.Context, runsc string) ([]string, error) {
	list, err := exec.CommandContext(ctx, runsc, "help", "platforms").Output()
	if err != nil {
		return nil, fmt.Errorf("%s help platforms: %w", runsc, err)
	}
	return strings.Fields(string(list)), nil
}
