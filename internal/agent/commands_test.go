//go:build linux

package agent

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/agent/link"
)

func TestACommandStreamsAndTakesInput(t *testing.T) {
	r := claimed(t, link.Setup{})
	c := r.start("echo first; cat; echo last >/dev/stderr; exit 3")
	c.await("first")
	r.expect(200, fmt.Sprintf(`"pid":%d`, c.pid), "POST /process.Process/List", "{}")
	second := r.open("/process.Process/Connect", object{"process": object{"pid": c.pid}})
	c.tell(200, "SendInput", object{"input": object{"stdin": []byte("typed")}})
	c.tell(200, "CloseStdin", object{})
	if got := c.wait(); got.stdout != "first\ntyped" || got.stderr != "last\n" || got.exitCode != 3 {
		t.Errorf("got %+v", got)
	}
	if got := second.wait(); got.stdout != "typed" || got.exitCode != 3 {
		t.Errorf("the second follower got %+v", got)
	}
	c.tell(404, "SendInput", object{})
}

func TestTheNearestVariableWins(t *testing.T) {
	r := claimed(t, link.Setup{Env: map[string]string{"TEMPLATE": "template", "CLAIM": "template", "CALL": "template"}})
	process := shell("echo $TEMPLATE $CLAIM $CALL $HOME $PWD")
	process["envs"] = object{"CALL": "call"}
	if got := r.open("/process.Process/Start", object{"process": process}).wait(); got.stdout != fmt.Sprintln("template claim call", r.home, r.home) {
		t.Errorf("got %+v", got)
	}
}

func TestACommandRunsAsTheUserThatItNames(t *testing.T) {
	r := claimed(t, link.Setup{})
	want := map[string]string{"user": fmt.Sprintln(os.Getuid()), "root": "permission_denied", "other": "unauthenticated"}
	if r.accounts.isRoot {
		want["user"], want["root"] = "1000\n", "0\n"
	}
	for user, want := range want {
		if got := r.start("id -u", "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"))).wait(); got.stdout+got.failure != want {
			t.Errorf("%s: got %+v, want %q", user, got, want)
		}
	}
}

func TestWhatCannotStartIsRefused(t *testing.T) {
	r := claimed(t, link.Setup{})
	for _, process := range []object{{}, {"cmd": 1}, {"cmd": "absent"}, {"cmd": "/dev/null"}, {"cmd": "true", "cwd": "absent"}, {"cmd": "true", "envs": object{"": ""}}} {
		if got := r.open("/process.Process/Start", object{"process": process}).wait(); got.failure != "invalid_argument" {
			t.Errorf("%v: got %+v", process, got)
		}
	}
}

func TestATerminalIsResizedAndInterrupted(t *testing.T) {
	r := claimed(t, link.Setup{})
	c := r.open("/process.Process/Start", object{"process": shell("stty size; read _; stty size; read _"), "pty": terminalConfig{terminalSize{Cols: 80, Rows: 24}}})
	c.await("24 80")
	c.tell(200, "Update", object{"pty": terminalConfig{terminalSize{Cols: 100, Rows: 50}}})
	c.tell(200, "SendInput", object{"input": object{"pty": []byte("\n")}})
	c.await("50 100")
	c.tell(200, "SendInput", object{"input": object{"pty": []byte("\x03")}})
	if got := c.wait(); got.exitCode != 130 {
		t.Errorf("got %+v", got)
	}
}

func TestACommandMayCatchSIGTERM(t *testing.T) {
	c := claimed(t, link.Setup{}).start("trap 'exit 7' TERM; echo set; read _")
	c.await("set")
	c.tell(400, "SendSignal", object{"signal": "SIGNAL_UNSPECIFIED"})
	c.tell(200, "SendSignal", object{"signal": "SIGNAL_SIGTERM"})
	if got := c.wait(); got.exitCode != 7 {
		t.Errorf("got %+v", got)
	}
}

// family prints the ids of a child, of an orphan in a session of its own, and of itself.
const family = "sleep 99 & echo $!; (setsid sleep 99 & echo $!); echo $$ .; "

func expectFamilyGone(t *testing.T, output string) {
	t.Helper()
	pids, _, _ := strings.Cut(output, ".")
	if len(strings.Fields(pids)) != 3 {
		t.Fatalf("%q has not three ids", pids)
	}
	for _, pid := range strings.Fields(pids) {
		if _, err := os.Stat("/proc/" + pid); err == nil {
			t.Errorf("the process %s is left", pid)
		}
	}
}

func TestAKilledCommandLeavesNoProcess(t *testing.T) {
	r := claimed(t, link.Setup{Output: 100_000})
	bystander := r.start("cat")
	t.Run("by a signal", func(t *testing.T) {
		c := r.start(family + "sleep 99")
		c.await(".")
		c.tell(200, "SendSignal", object{"signal": "SIGNAL_SIGKILL"})
		expectFamilyGone(t, c.stdout)
		if got := c.wait(); got.exitCode != 137 {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("by its timeout", func(t *testing.T) {
		got := r.start(family+"sleep 99", "Connect-Timeout-Ms", "1000").wait()
		if expectFamilyGone(t, got.stdout); got.failure != "deadline_exceeded" {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("by the limit on output", func(t *testing.T) {
		got := r.start(family + "yes").wait()
		if expectFamilyGone(t, got.stdout); len(got.stdout) != 100_000 || got.exitCode != 137 || !strings.Contains(got.stderr, "limit of 100000 bytes") {
			t.Errorf("got %d bytes, the status %d and %q", len(got.stdout), got.exitCode, got.stderr)
		}
	})
	bystander.tell(200, "CloseStdin", object{})
	if got := bystander.wait(); got.exitCode != 0 {
		t.Errorf("another command has ended with %+v", got)
	}
}

func TestACommandEndsThoughItsChildHoldsTheOutput(t *testing.T) {
	r := claimed(t, link.Setup{})
	got := r.start("mkfifo gate; cat gate & head -c 300000 /dev/zero").wait()
	if len(got.stdout) != 300_000 || got.exitCode != 0 {
		t.Errorf("got %d bytes and the status %d", len(got.stdout), got.exitCode)
	}
	if got := r.start("echo >gate", "Connect-Timeout-Ms", "10000").wait(); got.failure != "" {
		t.Errorf("the child has not lived on: %+v", got)
	}
}
