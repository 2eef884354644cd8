//go:build linux

package agent

import (
	"bufio"
	"encoding/json"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/agent/link"
)

func needPython(t *testing.T) {
	t.Helper()
	if _, err := (program{args: []string{"python3"}, env: new(agent).environment(account{}, nil, nil)}).find(); err != nil {
		t.Skip(err)
	}
}

// transcript has what the code printed, its results in brackets and its errors' names in braces.
func (r rig) transcript(context, code string) (text string) {
	r.Helper()
	for lines := json.NewDecoder(r.send("POST /execute", object{"code": code, "context_id": context}).Body); lines.More(); {
		var line struct{ Type, Text, Name string }
		must(r.T, lines.Decode(&line))
		switch line.Type {
		case "result":
			text += "[" + line.Text + "]"
		case "error":
			text += "{" + line.Name + "}"
		default:
			text += line.Text
		}
	}
	return text
}

func (r rig) expectCell(context, code, want string) {
	r.Helper()
	if got := r.transcript(context, code); got != want {
		r.Errorf("%s: got %.200q, want %.200q", code, got, want)
	}
}

func TestAContextKeepsItsVariables(t *testing.T) {
	needPython(t)
	r := claimed(t, link.Setup{Output: 100_000})
	for _, step := range [][2]string{
		{"x = 20", ""},
		{"print('a'); x + 1", "a\n[21]"},
		{"x;", ""},
		{"1 / 0", "{ZeroDivisionError}"},
		{"def", "{SyntaxError}"},
		{"raise SystemExit", "{SystemExit}"},
		{"!echo $CLAIM", "claim\n"},
		{"async def f(): return x\nawait f()", "[20]"},
		{"print('€' * 30_000)", strings.Repeat("€", 30_000) + "\n"},
		{"while True: print('1234')", strings.Repeat("1234\n", 20_000) + "{OutputLimitError}"},
		{"'x' * 200_000", "{OutputLimitError}"},
		{"x", "[20]"},
		{"import os; os._exit(1)", "{KernelError}"},
		{"x", "{NameError}"},
	} {
		r.expectCell("", step[0], step[1])
	}
}

func TestContextsAreApart(t *testing.T) {
	needPython(t)
	r := claimed(t, link.Setup{})
	var made struct{ ID string }
	must(t, json.Unmarshal(r.expect(200, "", "POST /contexts", object{"cwd": "/"}), &made))
	r.expectCell(made.ID, "import os; os.getcwd()", "['/']")
	r.expectCell("", "os", "{NameError}")
	r.expect(204, "", "POST /contexts/"+made.ID+"/restart", "")
	r.expectCell(made.ID, "os", "{NameError}")
	r.expect(204, "", "DELETE /contexts/"+made.ID, "")
	r.expect(404, made.ID, "POST /execute", object{"context_id": made.ID})
	r.expect(404, "not supported", "POST /contexts", object{"language": "r"})
	r.expect(400, "does not exist", "POST /contexts", object{"cwd": "absent"})
}

func TestLeavingInterruptsTheCode(t *testing.T) {
	needPython(t)
	r := claimed(t, link.Setup{})
	answer := r.send("POST /execute", object{"code": "import time; x = 1; print('asleep'); time.sleep(99)"}).Body
	for lines := bufio.NewScanner(answer); lines.Scan() && !strings.Contains(lines.Text(), "asleep"); {
	}
	must(t, answer.Close())
	r.expectCell("", "x", "[1]")
}

func TestTheClaimReachesAPreloadedContext(t *testing.T) {
	needPython(t)
	r := newRig(t, link.Setup{Preload: []string{"random"}})
	r.expect(204, "", "POST "+link.ClaimPath, link.Claim{Token: token, Env: map[string]string{"KEY": "mine"}, Seed: []byte("fresh")})
	r.expectCell("", "import os; os.environ['KEY'], random.random() == random.Random(b'fresh').random()", "[('mine', True)]")
}
