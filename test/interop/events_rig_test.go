//go:build interop

package interop

import (
	"bufio"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// A publisher is publish_events.py.
type publisher struct {
	cmd      *exec.Cmd
	commands io.Writer
	answers  *bufio.Scanner
}

func startPublisher(t *testing.T, layout, events, replay string, kept int) *publisher {
	t.Helper()
	p := &publisher{cmd: exec.Command(installed(t, "python/bin/python"), "publish_events.py", layout, events, replay, strconv.Itoa(kept))}
	p.cmd.SysProcAttr, p.cmd.Stderr = endsWithTests(), t.Output()
	commands, err := p.cmd.StdinPipe()
	must(t, err)
	answers, err := p.cmd.StdoutPipe()
	must(t, err)
	must(t, p.cmd.Start())
	t.Cleanup(p.kill)
	p.commands, p.answers = commands, bufio.NewScanner(answers)
	return p
}

func (p *publisher) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

func (p *publisher) do(t *testing.T, command object) {
	t.Helper()
	must(t, json.NewEncoder(p.commands).Encode(command))
	if !p.answers.Scan() {
		t.Fatal("the publisher has ended")
	}
}

func (p *publisher) publish(t *testing.T, events ...object) { p.do(t, object{"events": events}) }

func (p *publisher) lose(t *testing.T, events ...object) {
	p.do(t, object{"events": events, "lose": true})
}

// A wordyPrompt has one token for each word, and 16 to a block.
type wordyPrompt struct {
	text   string
	tokens []uint32
	hashes []int
}

const wordyTokens, wordyBlock = 2048, 16

func newWordyPrompt(id int) (p wordyPrompt) {
	for i := range wordyTokens {
		p.text += fmt.Sprintf("%d%02x ", id, i%251)
		if i%wordyBlock == 0 {
			p.hashes = append(p.hashes, id<<12+i)
		}
	}
	p.tokens = tokenizeWords(p.text)
	return p
}

func tokenizeWords(text string) (tokens []uint32) {
	for word := range strings.FieldsSeq(text) {
		tokens = append(tokens, crc32.ChecksumIEEE([]byte(word))%100_000)
	}
	return tokens
}

// stored is for the blocks from that one on.
func (p wordyPrompt) stored(from int) object {
	event := object{"type": "BlockStored", "block_hashes": p.hashes[from:], "parent_block_hash": nil, "token_ids": p.tokens[from*wordyBlock:], "block_size": wordyBlock}
	if from > 0 {
		event["parent_block_hash"] = p.hashes[from-1]
	}
	return event
}

func (p wordyPrompt) offloaded(medium string) object {
	return object{"type": "BlockStored", "block_hashes": p.hashes, "parent_block_hash": nil, "token_ids": []int{}, "block_size": 0, "medium": medium}
}

func (p wordyPrompt) removed(medium string, from int) object {
	return object{"type": "BlockRemoved", "block_hashes": p.hashes[from:], "medium": medium}
}

// startWordyEngine tokenizes, and answers without saying what it had cached, so that the gateway has only events to go by.
func startWordyEngine(t *testing.T, kind string, ranks int) *server {
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Messages []message }
		_ = json.NewDecoder(r.Body).Decode(&request)
		var reply object
		switch r.URL.Path {
		case "/health":
		case "/metrics":
			for rank := range ranks {
				_, _ = fmt.Fprintf(w, "%s{engine=\"%d\"} 0\n", map[string]string{"vllm": "vllm:num_requests_running", "sglang": "sglang:num_running_reqs"}[kind], rank)
			}
			return
		case "/v1/models":
			reply = object{"data": []object{{"id": model, "owned_by": kind}}}
		case "/tokenize":
			reply = object{"tokens": tokenizeWords(request.Messages[0].Content)}
		case "/v1/chat/completions":
			reply = object{"choices": []object{{"message": message{"assistant", "Yes"}, "finish_reason": "length"}}}
		default:
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(reply)
	}))
	t.Cleanup(engine.Close)
	return &server{addr: engine.Listener.Addr().String()}
}

// adjacentPorts returns two pairs of ZeroMQ addresses, as two data-parallel ranks use.
func adjacentPorts(t *testing.T) (events, replay [2]string) {
	t.Helper()
	for range 100 {
		_, port, _ := net.SplitHostPort(freeAddrs(t, 1)[0])
		first, _ := strconv.Atoi(port)
		var free []string
		for i := range 4 {
			if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", first+i)); err == nil {
				free = append(free, "tcp://"+listener.Addr().String())
				must(t, listener.Close())
			}
		}
		if len(free) == 4 {
			return [2]string(free[:2]), [2]string(free[2:])
		}
	}
	t.Fatal("found no four free ports in a row")
	return events, replay
}

// startFollowing returns a gateway whose pool has those kv settings.
func startFollowing(t *testing.T, kv string, engines ...*server) *gateway {
	t.Helper()
	var backends []string
	for _, engine := range engines {
		backends = append(backends, strconv.Quote(engine.url()))
	}
	g := startGateway(t, nil, "--config", writeSlotSettings(t, fmt.Sprintf("pools: [{name: test, backends: [%s], kv: {%s}}]", strings.Join(backends, ","), kv)))
	for _, engine := range engines {
		g.awaitReplica(t, engine, "ready", func(r replica) bool { return r.State == "ready" })
	}
	return g
}

// reading adds up the samples of a metric whose labels contain that text.
func (g *gateway) reading(t *testing.T, name, labels string) (sum int) {
	t.Helper()
	response, err := send(t.Context(), http.MethodGet, g.adminURL+"/metrics", nil)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		series, value, _ := strings.Cut(lines.Text(), " ")
		if strings.HasPrefix(series, "headway_"+name+"{") && strings.Contains(series, labels) {
			n, _ := strconv.ParseFloat(value, 64)
			sum += int(n)
		}
	}
	return sum
}

func (g *gateway) awaitReading(t *testing.T, name, labels string, want int) {
	t.Helper()
	g.await(t, settleLimit, func() error {
		got := g.reading(t, name, labels)
		return wanting(got == want, "%s %s is %d, want %d", name, labels, got, want)
	})
}

func (g *gateway) awaitHeld(t *testing.T, tier string, tokens int) {
	t.Helper()
	g.awaitReading(t, "kv_events_held_tokens", `tier="`+tier+`"`, tokens)
}

// A belief is what the router took the chosen replica to hold of a prompt.
type belief struct {
	CachedTokens int
	From         string
}

// askAbout sends a prompt, and returns the router's belief beside the answer.
func (g *gateway) askAbout(t *testing.T, prompt string, fields object) (belief, chatReply) {
	t.Helper()
	var reply chatReply
	request := chatRequest{messages: []message{{"user", prompt}}, tokens: 4, fields: fields}
	header, err := exchangeJSON(http.MethodPost, g.url()+"/v1/chat/completions", request.body(), &reply)
	must(t, err)
	var explained struct {
		Attempts []struct{ Costs []belief }
	}
	g.await(t, settleLimit, func() error {
		_, err := exchangeJSON(http.MethodGet, g.adminURL+"/api/v1/requests/"+header.Get("X-Headway-Request-Id"), nil, &explained)
		return err
	})
	return explained.Attempts[0].Costs[0], reply
}
