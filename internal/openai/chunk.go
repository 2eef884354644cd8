package openai

import "bytes"

// A chunk is the data of one event of chat or completions, with the places of its parts.
type chunk struct {
	data               []byte
	id, created, model span
	text               span // between the quotes
	role               span // the whole member, with one comma
	usage, timings     span
	account            Reply

	choices             int
	chat, fingerprinted bool
	finished, failed    bool
	// other is set if it holds something beside the text of one choice, or cannot be read.
	other bool
}

func isChunk(data []byte) bool { return len(data) > 0 && !bytes.HasPrefix(data, []byte("[DONE]")) }

func (k *chunk) hasText() bool { return k.text.end > k.text.start }

func (k *chunk) scan(data []byte) {
	k.data = data
	c := cursor{data: data}
	known := false
	for key := range c.members {
		switch start := c.pos; string(key) {
		case "id":
			k.id = spanOf(&c)
		case "created":
			k.created = spanOf(&c)
		case "model":
			k.model = spanOf(&c)
		case "system_fingerprint":
			k.fingerprinted = !isEmpty(c.skip())
		case "error":
			k.failed = !isEmpty(c.skip()) || k.failed
		case "choices":
			known = true
			for range c.elements {
				k.choices++
				k.scanChoice(&c)
			}
		case "usage":
			if c.peek() == '{' {
				k.account.scanUsage(&c)
				k.usage, known = span{start, c.pos}, true
			}
		case "timings":
			k.account.scanTimings(&c)
			k.timings = span{start, c.pos}
		}
	}
	c.end()
	if c.err != nil || k.choices > 1 {
		*k = chunk{data: data, other: true}
	}
	k.other = k.other || !known && !k.failed
}

func (k *chunk) scanChoice(c *cursor) {
	for key := range c.members {
		switch string(key) {
		case "index":
			k.other = c.count() != 0 || k.other
		case "text":
			k.scanText(c)
		case "delta":
			k.chat = true
			k.scanDelta(c)
		case "finish_reason":
			reason := string(c.text())
			k.failed = k.failed || reason == "abort" || reason == "error"
			k.finished = reason != "" && !k.failed
		}
	}
}

func (k *chunk) scanDelta(c *cursor) {
	lastEnd := 0
	for key := range c.members {
		switch string(key) {
		case "content":
			k.scanText(c)
		case "role":
			keyAt := c.keyAt
			if isEmpty(c.skip()) {
				break
			}
			if k.role = (span{lastEnd, c.pos}); lastEnd == 0 {
				k.role = span{keyAt, nextKey(*c)}
			}
		default:
			k.other = !isEmpty(c.skip()) || k.other
		}
		lastEnd = c.pos
	}
}

func (k *chunk) scanText(c *cursor) {
	if c.peek() != '"' {
		k.other = !isEmpty(c.skip()) || k.other
		return
	}
	k.other = k.other || k.text.found()
	at := spanOf(c)
	k.text = span{at.start + 1, at.end - 1}
}

// maxMouldBytes leaves out events with log probabilities, which never repeat.
const maxMouldBytes = 512

// A mould is the bytes around the text of an event that held nothing else. An engine's events differ
// only in their text, so two comparisons can stand in for reading one.
type mould struct {
	bytes []byte
	head  int // ends with the opening quote
}

// cast takes the shape of an event whose data is on one line.
func (m *mould) cast(event []byte, k *chunk) {
	at := bytes.Index(event, k.data)
	size := len(event) - len(k.text.of(k.data))
	if at < 0 || size > maxMouldBytes {
		return
	}
	if cap(m.bytes) < size {
		m.bytes = make([]byte, 0, size)
	}
	m.head = at + k.text.start
	m.bytes = append(append(m.bytes[:0], event[:m.head]...), event[at+k.text.end:]...)
}

func (m *mould) match(event []byte) (text []byte, ok bool) {
	if len(m.bytes) == 0 || !bytes.HasPrefix(event, m.bytes[:m.head]) {
		return nil, false
	}
	c := cursor{data: event, pos: m.head - 1}
	text = c.quoted()
	return text, c.err == nil && bytes.Equal(event[c.pos-1:], m.bytes[m.head:])
}
