package gateway_test

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// A fakeLlama has llama.cpp's slots, with a token for each byte. Like llama.cpp, it takes a file from any weights.
type fakeLlama struct {
	*httptest.Server
	dir string

	mu              sync.Mutex
	freed           *sync.Cond
	slots           []fakeSlot
	weights, marker string
	// forgets is for a model that reuses nothing of a restored slot, and diskFull for saves that write nothing.
	forgets, diskFull bool
	// restoresAfter stands for a batch that a restore has to wait for.
	restoresAfter time.Duration
	// deferred counts the requests and restores that were aimed at a busy slot.
	deferred, restores int
	// A prompt with "hold" in it stays in its slot until hold is closed.
	hold chan struct{}
}

type fakeSlot struct {
	text    string
	busy    bool
	written int
}

const fakeAnswer = "Fine."

func newFakeLlama(t *testing.T, slots int) *fakeLlama {
	f := &fakeLlama{dir: t.TempDir(), slots: make([]fakeSlot, slots), hold: make(chan struct{})}
	f.freed = sync.NewCond(&f.mu)
	f.restart(t, "first weights")
	f.Server = httptest.NewServer(f)
	t.Cleanup(f.Close)
	return f
}

func (f *fakeLlama) name() string { return strings.TrimPrefix(f.URL, "http://") }

func (f *fakeLlama) with(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// restart is too quick for a health probe to notice.
func (f *fakeLlama) restart(t *testing.T, weights string) {
	f.with(func() {
		f.weights, f.marker = cmp.Or(f.weights, filepath.Join(t.TempDir(), "m.gguf")), fmt.Sprint(rand.Int())
		clear(f.slots)
		if err := os.WriteFile(f.weights, []byte("GGUF"+weights), 0o600); err != nil {
			t.Fatal(err)
		}
	})
}

func (f *fakeLlama) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	type object = map[string]any
	var asked struct {
		Filename, Prompt string
		Messages         []struct{ Content string }
		Slot             *int `json:"id_slot"`
	}
	_ = json.NewDecoder(r.Body).Decode(&asked)
	w.Header().Set("Content-Type", "application/json")
	f.mu.Lock()
	defer f.mu.Unlock()
	var answer any = object{}
	switch path := r.URL.Path; {
	case path == "/v1/models":
		answer = object{"data": []object{{"id": "m", "owned_by": "llamacpp"}}}
	case path == "/props":
		answer = object{"total_slots": len(f.slots), "model_path": f.weights, "media_marker": f.marker}
	case path == "/lora-adapters":
		answer = []object{}
	case path == "/metrics":
		w.WriteHeader(http.StatusNotImplemented)
	case path == "/slots":
		var all []object
		for id, s := range f.slots {
			all = append(all, object{"id": id, "is_processing": s.busy, "next_token": []object{{"n_decoded": s.written}}})
		}
		answer = all
	case strings.HasPrefix(path, "/slots/"):
		id, _ := strconv.Atoi(strings.TrimPrefix(path, "/slots/"))
		if file := filepath.Join(f.dir, asked.Filename); r.URL.Query().Get("action") == "save" {
			tokens, size := f.save(id, file)
			answer = object{"n_saved": tokens, "n_written": size}
		} else if !f.restore(id, file) {
			w.WriteHeader(http.StatusBadRequest)
		}
	case r.Method == http.MethodPost:
		for _, m := range asked.Messages {
			asked.Prompt += m.Content
		}
		if path == "/v1/messages" {
			asked.Slot = nil
		}
		cached := f.generate(asked.Slot, asked.Prompt)
		answer = object{
			"choices": []object{{"message": object{"content": fakeAnswer}, "finish_reason": "stop"}},
			"usage":   object{"prompt_tokens": len(asked.Prompt), "completion_tokens": len(fakeAnswer), "prompt_tokens_details": object{"cached_tokens": cached}},
			"timings": object{"prompt_ms": len(asked.Prompt) - cached},
		}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func (f *fakeLlama) idle(id *int) *fakeSlot {
	if id != nil && f.slots[*id].busy {
		f.deferred++
	}
	for ; ; f.freed.Wait() {
		if id != nil && !f.slots[*id].busy {
			return &f.slots[*id]
		} else if free := slices.IndexFunc(f.slots, func(s fakeSlot) bool { return !s.busy }); id == nil && free >= 0 {
			return &f.slots[free]
		}
	}
}

func (f *fakeLlama) generate(id *int, prompt string) (cached int) {
	s := f.idle(id)
	for cached < min(len(prompt), len(s.text)) && prompt[cached] == s.text[cached] {
		cached++
	}
	s.busy = true
	f.mu.Unlock()
	if runtime.Gosched(); strings.Contains(prompt, "hold") {
		<-f.hold
	}
	f.mu.Lock()
	*s = fakeSlot{text: prompt + fakeAnswer[:len(fakeAnswer)-1], written: len(fakeAnswer)}
	f.freed.Broadcast()
	return cached
}

const fakeFileStart = 16

func (f *fakeLlama) save(id int, path string) (tokens, size int) {
	for f.slots[id].busy {
		f.freed.Wait()
	}
	text := f.slots[id].text
	file, _ := binary.Append(nil, binary.LittleEndian, []uint32{0x67677371, 2, 0, uint32(len(f.slots))})
	if file = append(file, text...); f.diskFull || os.WriteFile(path, file, 0o600) != nil {
		return len(text), 0
	}
	return len(text), len(file)
}

func (f *fakeLlama) restore(id int, path string) bool {
	s := f.idle(&id)
	time.Sleep(f.restoresAfter)
	file, err := os.ReadFile(path)
	if f.restores, s.text = f.restores+1, ""; err == nil && !f.forgets {
		s.text = string(file[fakeFileStart:])
	}
	return err == nil
}
