//go:build linux

package agent

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/agent/link"
)

const token = "secret"

// A rig is an agent in the test's own process. Under root its programs run as the user 1000, as in a sandbox.
type rig struct {
	*testing.T
	*agent
	url, home string
}

func newRig(t *testing.T, setup link.Setup) rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "agent-") // the user could not enter t.TempDir
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o755))
	accounts := findAccounts()
	if accounts.user.home = dir; accounts.isRoot {
		accounts.user.home = filepath.Join(dir, "user")
	}
	a := newAgent(setup, accounts)
	a.inherited = nil // the user may not reach what is in the tester's PATH
	a.prepare()
	server := httptest.NewServer(a.routes())
	t.Cleanup(server.Close)
	t.Cleanup(func() {
		for _, c := range a.commands.sorted() {
			c.kill(nil)
		}
		for _, c := range a.contexts.sorted() {
			c.stop()
		}
	})
	return rig{t, a, server.URL, accounts.user.home}
}

func claimed(t *testing.T, setup link.Setup) rig {
	t.Helper()
	r := newRig(t, setup)
	r.expect(204, "", "POST "+link.ClaimPath, link.Claim{Token: token, Env: map[string]string{"CLAIM": "claim"}})
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// send takes a string as it is, and any other body as JSON.
func (r rig) send(route string, body any, headers ...string) *http.Response {
	r.Helper()
	text, isText := body.(string)
	if !isText {
		encoded, _ := json.Marshal(body)
		text = string(encoded)
	}
	method, path, _ := strings.Cut(route, " ")
	request, _ := http.NewRequestWithContext(r.Context(), method, r.url+path, strings.NewReader(text))
	request.Header.Set("X-Access-Token", token)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	must(r.T, err)
	r.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (r rig) expect(status int, text, route string, body any, headers ...string) []byte {
	r.Helper()
	response := r.send(route, body, headers...)
	got, _ := io.ReadAll(response.Body)
	if response.StatusCode != status || !bytes.Contains(got, []byte(text)) {
		r.Errorf("%s %.200v: got %d %.1000s, want %d with %q", route, body, response.StatusCode, got, status, text)
	}
	return got
}

// A call is a stream of Connect's, with all that has been read of it.
type call struct {
	rig
	body io.Reader
	seen
}

type seen struct {
	pid, exitCode       int
	stdout, stderr, pty string
	// failure is the code of the stream's error, and changes are a watcher's.
	failure, changes string
	isOver           bool
}

func (r rig) open(route string, message object, headers ...string) *call {
	r.Helper()
	body, _ := json.Marshal(message)
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
	c := &call{rig: r, body: r.send("POST "+route, string(frame), append(headers, "Content-Type", "application/connect+json")...).Body}
	c.next()
	return c
}

func (c *call) next() {
	c.Helper()
	var head [5]byte
	_, err := io.ReadFull(c.body, head[:])
	must(c.T, err)
	message, _ := io.ReadAll(io.LimitReader(c.body, int64(binary.BigEndian.Uint32(head[1:]))))
	var frame struct {
		Event struct {
			Start struct{ PID int }
			Data  struct{ Stdout, Stderr, PTY []byte }
			End   struct{ ExitCode int }
		}
		Filesystem *struct{ Name, Type string }
		Error      struct{ Code string }
	}
	must(c.T, json.Unmarshal(message, &frame))
	e := frame.Event
	c.pid, c.exitCode = max(c.pid, e.Start.PID), max(c.exitCode, e.End.ExitCode)
	c.stdout, c.stderr, c.pty = c.stdout+string(e.Data.Stdout), c.stderr+string(e.Data.Stderr), c.pty+string(e.Data.PTY)
	c.failure, c.isOver = frame.Error.Code, head[0] == lastFrame
	if change := frame.Filesystem; change != nil {
		c.changes += change.Type + " " + change.Name + "\n"
	}
}

func (c *call) await(text string) {
	c.Helper()
	for !strings.Contains(c.stdout+c.pty+c.changes, text) {
		if c.isOver {
			c.Fatalf("the stream has ended without %q: %+v", text, c.seen)
		}
		c.next()
	}
}

func (c *call) wait() seen {
	c.Helper()
	for !c.isOver {
		c.next()
	}
	return c.seen
}

func shell(script string) object { return object{"cmd": "sh", "args": []string{"-c", script}} }

func (r rig) start(script string, headers ...string) *call {
	r.Helper()
	return r.open("/process.Process/Start", object{"process": shell(script)}, headers...)
}

// tell makes a call about the command.
func (c *call) tell(status int, method string, message object) {
	c.Helper()
	message["process"] = object{"pid": c.pid}
	c.expect(status, "", "POST /process.Process/"+method, message)
}
