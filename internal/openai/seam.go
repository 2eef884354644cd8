package openai

import (
	"bytes"
	"encoding/json"
	"strconv"

	"github.com/zeebo/xxh3"
)

// A seam joins a continuation to what the client already has. It does not need the transcript's text.
type seam struct {
	transcript *Transcript
	// The size and hash of the unescaped text that the engine was given, and may echo.
	prefixSize int
	prefixHash uint64
	started    bool
	// The client has this white space already. The engine was given the first part, which its template
	// may have trimmed, and not the second.
	givenSpace, owedSpace []byte

	out, digits []byte
	splices     []splice
}

// Resume returns the Stream for the answer to a body made with Edits.Continue. It rewrites events so
// that the client sees one answer. Its Reply stays the engine's own account of this attempt.
func (t *Transcript) Resume(dropUsage bool) Stream {
	t.carried, t.mould = t.keptTokens, mould{}
	m := &seam{transcript: t, owedSpace: bytes.Clone(t.text[t.kept:])}
	if t.chat {
		kept := t.text[:t.kept]
		prefix, _ := unescape(kept)
		m.prefixSize, m.prefixHash = len(prefix), xxh3.Hash(prefix)
		m.givenSpace = bytes.Clone(kept[len(kept)-trailingSpace(kept):])
	}
	return Stream{DropUsage: dropUsage, Transcript: t, seam: m}
}

// rewrite reads one event of a continuation, and appends what the client should see of it.
func (s *Stream) rewrite(out, event []byte) []byte {
	m, t, tokens := s.seam, s.seam.transcript, s.Tokens
	dropped := s.inspect(event) && s.DropUsage
	s.Tokens = tokens
	if s.holdsFailure() {
		return out
	}
	data, _ := payload(event)
	if !isChunk(data) {
		return append(out, event...)
	}
	var k chunk
	k.scan(data)
	s.count(&k)
	text := m.newText(k.text.of(data))
	t.record(&k, text, s.generated)
	if !s.Failed && (len(text) > 0 || k.other) {
		s.Tokens++
	} else if dropped || !s.Failed && !t.finished && k.choices > 0 {
		return out
	}

	m.splices, m.digits = m.splices[:0], m.digits[:0]
	m.replace(k.id, t.id)
	m.replace(k.created, t.created)
	if k.role.found() && t.chat && t.id != nil {
		m.splices = append(m.splices, splice{span: k.role})
	}
	if k.hasText() {
		m.splices = append(m.splices, splice{k.text, text})
	}
	m.recount(&k)
	sortSplices(m.splices)

	out = append(out, "data: "...)
	start, at := len(out), 0
	for _, edit := range m.splices {
		out, at = append(append(out, data[at:edit.start]...), edit.with...), edit.end
	}
	out = append(out, data[at:]...)
	for line := out[start:]; bytes.IndexByte(line, '\n') >= 0; { // data that came on several lines
		line = line[bytes.IndexByte(line, '\n'):]
		line[0] = ' '
	}
	return append(out, "\n\n"...)
}

func (m *seam) replace(at span, value []byte) {
	if at.found() && len(value) > 0 {
		m.splices = append(m.splices, splice{at, value})
	}
}

// newText returns the part of an event's escaped text that the client does not have.
func (m *seam) newText(text []byte) []byte {
	if len(text) == 0 {
		return nil
	}
	if !m.started {
		m.started = true
		text = m.withoutEcho(text)
		// A token that ends in white space is not followed by more of the same, unless the model never saw it.
		if space := leadingSpace(text); space > 0 && bytes.HasPrefix(m.givenSpace, text[:space]) {
			m.owedSpace = append(m.givenSpace, m.owedSpace...)
		}
	}
	// A model that samples may choose other white space this time, which is a repeat all the same.
	for len(m.owedSpace) > 0 && len(text) > 0 {
		space := leadingSpace(text)
		if space == 0 {
			m.owedSpace = nil
			break
		}
		text, m.owedSpace = text[space:], m.owedSpace[max(leadingSpace(m.owedSpace), 1):]
	}
	return text
}

// withoutEcho takes the prefix off the first text, where some llama.cpp builds repeat it.
func (m *seam) withoutEcho(text []byte) []byte {
	plain, ok := unescape(text)
	if !ok || m.prefixSize == 0 || len(plain) < m.prefixSize || xxh3.Hash(plain[:m.prefixSize]) != m.prefixHash {
		return text
	}
	if len(plain) == m.prefixSize && m.transcript.carried == 1 { // the same token twice, as in "11"
		return text
	}
	quoted, _ := json.Marshal(string(plain[m.prefixSize:])) // a string always encodes
	return quoted[1 : len(quoted)-1]
}

// leadingSpace returns the size of the first character of escaped text if it is white space, or zero.
func leadingSpace(text []byte) int {
	switch {
	case len(text) > 0 && text[0] == ' ':
		return 1
	case len(text) > 1 && text[0] == '\\' && (text[1] == 'n' || text[1] == 't' || text[1] == 'r'):
		return 2
	}
	return 0
}

// recount moves the carried tokens from the prompt's count to the answer's, which leaves their total
// as it is. Durations and rates stay those of this attempt.
func (m *seam) recount(k *chunk) {
	if m.transcript.carried == 0 {
		return
	}
	whole := m.transcript.Usage(k.account.Usage)
	set := func(object span, name string, n int) {
		if !object.found() {
			return
		}
		start := len(m.digits)
		m.digits = strconv.AppendInt(m.digits, int64(n), 10)
		m.replace(memberAt(cursor{data: k.data, pos: object.start}, name), m.digits[start:])
	}
	if k.usage.found() {
		set(k.usage, "prompt_tokens", whole.PromptTokens)
		set(k.usage, "completion_tokens", whole.OutputTokens)
		set(k.usage, "total_tokens", whole.PromptTokens+whole.OutputTokens)
		set(memberAt(cursor{data: k.data, pos: k.usage.start}, "prompt_tokens_details"), "cached_tokens", whole.CachedTokens)
	}
	set(k.timings, "cache_n", whole.CachedTokens)
	set(k.timings, "prompt_n", whole.PromptTokens-whole.CachedTokens)
	set(k.timings, "predicted_n", whole.OutputTokens)
}
