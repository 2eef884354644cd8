package openai

import "bytes"

// OffersTools reports whether the request has a list of tools.
func (r *Request) OffersTools() bool {
	return r.prompt.tools.found() && !isEmpty(r.prompt.tools.of(r.body))
}

// Tools yields the names of the tools that the request offers. A built-in one without a name goes by its type.
func (r *Request) Tools(yield func(name []byte) bool) {
	c := cursor{data: r.prompt.tools.of(r.body)}
	for range c.elements {
		if t := scanTool(&c); t.name != nil && !yield(t.name) || t.name == nil && t.kind != nil && !yield(t.kind) {
			return
		}
	}
}

// HasCalled reports whether an earlier turn has called a tool that matches. Turns that a replica has stored may have.
func (r *Request) HasCalled(matches func(name []byte) bool) bool {
	c := cursor{data: r.prompt.conversation.of(r.body)}
	return r.PreviousResponse != "" || !scanCalls(&c, func(t tool) bool { return !matches(t.name) })
}

// ScanCalls tells of each tool call in a JSON answer, or in the first part of one.
func ScanCalls(body []byte, called func(name []byte)) {
	scanCalls(&cursor{data: body}, func(t tool) bool {
		called(t.name)
		return true
	})
}

// noteCalls tells of the calls that begin in an event's data.
func (s *Stream) noteCalls(data []byte) {
	// Inside a string the quotes would be escaped, so hardly any other event gets past these searches.
	opensItem := bytes.Contains(data, []byte(`"response.output_item.added"`))
	if !opensItem && (!bytes.Contains(data, []byte(`"name"`)) || bytes.Contains(data, []byte(`"response.output_item.done"`))) {
		return
	}
	scanCalls(&cursor{data: data}, func(t tool) bool {
		if s.namedCalls&t.bit == 0 { // some engines repeat the name with each piece of the arguments
			s.namedCalls |= t.bit
			s.OnCall(t.name)
		}
		return true
	})
}

// A tool is a definition or a call, in any of the dialects.
type tool struct {
	kind, name []byte
	// bit stands for a call's index in a stream of chat, and is zero if it has none.
	bit uint64
}

func scanTool(c *cursor) (t tool) {
	for key := range c.members {
		t.scanMember(c, key)
	}
	return t
}

func (t *tool) scanMember(c *cursor, key []byte) {
	switch string(key) {
	case "type":
		t.kind = c.text()
	case "name":
		if name, ok := unescape(c.text()); ok && len(name) > 0 && len(name) <= maxNameBytes {
			t.name = name
		}
	case "function", "custom":
		t.name = scanTool(c).name
	case "index":
		t.bit = 1 << min(c.count(), 63)
	}
}

// scanCalls looks for calls wherever an answer, an event or a conversation has them. It reports false if yield did.
func scanCalls(c *cursor, yield func(tool) bool) (more bool) {
	if c.peek() == '[' {
		for range c.elements {
			if !scanCalls(c, yield) {
				return false
			}
		}
		return true
	}
	var own tool
	for key := range c.members {
		switch string(key) {
		case "choices", "message", "delta", "content", "content_block", "output", "item":
			if !scanCalls(c, yield) {
				return false
			}
		case "tool_calls":
			for range c.elements {
				if t := scanTool(c); t.name != nil && !yield(t) {
					return false
				}
			}
		case "type", "name":
			own.scanMember(c, key)
		}
	}
	builtIn, isCall := bytes.CutSuffix(own.kind, []byte("_call"))
	if isCall && own.name == nil {
		own.name = builtIn
	}
	return !isCall && string(own.kind) != "tool_use" || own.name == nil || yield(own)
}
