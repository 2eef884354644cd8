package openai

import (
	"bytes"
	"slices"
	"strconv"
)

// MentionsCached is a quick test of whether CapCached could change the text.
func MentionsCached(text []byte) bool {
	return bytes.Contains(text, []byte(`"cached_tokens"`)) || bytes.Contains(text, []byte(`"cache_read_input_tokens"`))
}

// CapCached lowers the cached tokens in an answer's usage to at most that many. It is for a decoder, which counts all
// that its prefiller has just computed as cached. The text is a document, or whole events if isEvents.
func CapCached(text []byte, isEvents bool, most int) []byte {
	var splices []splice
	if !isEvents {
		splices = capAnswer(nil, &cursor{data: text}, most)
	}
	for at := 0; isEvents && at < len(text); {
		end := at + lineLength(text[at:])
		if bytes.HasPrefix(text[at:end], []byte("data:")) {
			splices = capAnswer(splices, &cursor{data: text[:end], pos: at + len("data:")}, most)
		}
		at = end + 1
	}
	if len(splices) == 0 {
		return text
	}
	return slices.Concat(apply(nil, text, splices)...)
}

func capAnswer(splices []splice, c *cursor, most int) []splice {
	for key := range c.members {
		switch string(key) {
		case "usage":
			splices = capUsage(splices, c, most)
		case "response", "message":
			splices = capAnswer(splices, c, most)
		}
	}
	return splices
}

func capUsage(splices []splice, c *cursor, most int) []splice {
	write := func(start, n int) {
		splices = append(splices, splice{span{start, c.pos}, strconv.AppendInt(nil, int64(n), 10)})
	}
	lower := func() (by int) {
		start := c.pos
		if by = max(c.count()-most, 0); by > 0 {
			write(start, most)
		}
		return by
	}
	var input span
	var inputTokens, uncounted int
	for key := range c.members {
		switch start := c.pos; string(key) {
		case "input_tokens":
			inputTokens = c.count()
			input = span{start, c.pos}
		case "cache_read_input_tokens": // Messages leaves these out of the input
			uncounted = lower()
		case "prompt_tokens_details", "input_tokens_details":
			for key := range c.members {
				if string(key) == "cached_tokens" {
					lower()
				}
			}
		}
	}
	if uncounted > 0 && input.found() {
		splices = append(splices, splice{input, strconv.AppendInt(nil, int64(inputTokens+uncounted), 10)})
	}
	return splices
}
