//go:build linux

package agent

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

const longestSetup = 10 * time.Minute

func (a *agent) prepare() {
	defer close(a.setUp)
	if err := a.accounts.user.settle(); err != nil {
		a.problem = fmt.Errorf("cannot make the user's home: %w", err)
		return
	}
	if a.problem = a.startTemplate(); a.problem == nil && len(a.setup.Preload) > 0 {
		a.problem = a.preload()
	}
}

func (a *agent) awaitReady(w http.ResponseWriter, r *http.Request) error {
	select {
	case <-a.setUp:
	case <-r.Context().Done():
		return r.Context().Err()
	}
	if a.problem != nil {
		http.Error(w, a.problem.Error(), http.StatusInternalServerError)
		return nil
	}
	return noContent(w)
}

func (a *agent) probe(w http.ResponseWriter, _ *http.Request) error {
	select {
	case <-a.setUp:
		if a.problem != nil {
			return unavailable.errorf("%v", a.problem)
		}
		return noContent(w)
	default:
		return unavailable.errorf("the template is being set up")
	}
}

// startTemplate leaves the start command running, and repeats the ready command until it succeeds.
func (a *agent) startTemplate() error {
	var start *script
	if a.setup.Start != "" {
		var err error
		if start, err = a.startScript("start", a.setup.Start); err != nil {
			return err
		}
	}
	if a.setup.Ready == "" {
		return nil
	}
	var startEnded <-chan struct{}
	if start != nil {
		startEnded = start.ended
	}
	giveUp := time.After(longestSetup)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		ready, err := a.startScript("ready", a.setup.Ready)
		if err != nil {
			return err
		}
		var again <-chan time.Time
		for readyEnded, isDue := ready.ended, false; !isDue; {
			select {
			case <-readyEnded:
				if ready.exitCode() == 0 {
					return nil
				}
				readyEnded, again = nil, time.After(pause)
			case <-again:
				isDue = true
			case <-startEnded:
				if start.exitCode() != 0 {
					ready.killTree()
					return fmt.Errorf("the start command failed (%s): %s", start.outcome(), start.lastWords())
				}
				startEnded = nil
			case <-giveUp:
				ready.killTree()
				return fmt.Errorf("the ready command did not succeed in %v: %s", longestSetup, ready.lastWords())
			}
		}
	}
}

// A script is one of the template's shell commands.
type script struct {
	*process
	output *tap
	tail   tail
}

func (a *agent) startScript(role, text string) (*script, error) {
	who, s := a.accounts.user, &script{}
	var pipes plumbing
	pipes.noInput()
	output := pipes.output(who)
	pipes.theirs = append(pipes.theirs, pipes.theirs[len(pipes.theirs)-1])
	var err error
	s.process, err = pipes.start(program{
		who: who, args: []string{"/bin/sh", "-c", text}, env: a.environment(who, nil, nil), dir: who.home, mostProcesses: a.setup.Processes,
	})
	if err != nil {
		return nil, fmt.Errorf("the %s command: %w", role, err)
	}
	s.output = newTap(output, s.tail.add)
	return s, nil
}

func (s *script) lastWords() string {
	s.output.flush()
	return strings.TrimSpace(s.tail.String())
}
