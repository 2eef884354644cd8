// Package openai reads the OpenAI-style wire formats: request bodies, event streams and usage.
// It only ever scans bytes, and edits them by splicing.
package openai

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
)

// MaxDepth is how deep arrays and objects may nest.
const MaxDepth = 128

// A cursor walks JSON and checks its structure, numbers and literals. It does not look inside
// strings, which is what makes it fifty times faster than a decoder. The first error sticks.
type cursor struct {
	data  []byte
	pos   int
	depth int
	err   error
	keyAt int // where the latest member's key starts
	// blobs, if not nil, collects the images and audio that skip passes over.
	blobs *[]span
}

// A span is a range of a body's bytes.
type span struct{ start, end int }

func (s span) found() bool           { return s.end > 0 }
func (s span) of(data []byte) []byte { return data[s.start:s.end] }

func (c *cursor) fail(want string) {
	switch {
	case c.err != nil:
	case c.pos >= len(c.data):
		c.err = fmt.Errorf("it ends where %s should be", want)
	default:
		c.err = fmt.Errorf("byte %d is %q where %s should be", c.pos, c.data[c.pos:c.pos+1], want)
	}
}

// peek moves to the next byte that is not white space, and returns it. It returns 0 at the end.
func (c *cursor) peek() byte {
	for ; c.pos < len(c.data); c.pos++ {
		if b := c.data[c.pos]; b > ' ' || b != ' ' && b != '\n' && b != '\t' && b != '\r' {
			return b
		}
	}
	return 0
}

func (c *cursor) take(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.pos++
	return true
}

// members yields each raw key of an object, with the cursor on its value. A value that the loop leaves
// unread is skipped. Anything but an object is skipped whole, and yields nothing.
func (c *cursor) members(yield func(key []byte) bool) {
	for more := c.enter('{', '}'); more; more = c.next('}', "',' or '}'") {
		if c.peek() != '"' {
			c.fail("a key")
			return
		}
		c.keyAt = c.pos
		key := c.quoted()
		if !c.take(':') {
			c.fail("':'")
			return
		}
		c.peek()
		valueAt := c.pos
		if !yield(key) {
			return
		}
		if c.pos == valueAt {
			c.skip()
		}
	}
}

// elements is members for an array. It yields the first byte of each element.
func (c *cursor) elements(yield func(first byte) bool) {
	for more := c.enter('[', ']'); more; more = c.next(']', "',' or ']'") {
		first := c.peek()
		valueAt := c.pos
		if !yield(first) {
			return
		}
		if c.pos == valueAt {
			c.skip()
		}
	}
}

func (c *cursor) enter(opening, closing byte) (nonEmpty bool) {
	if !c.take(opening) {
		c.skip()
		return false
	}
	if c.depth == MaxDepth && c.err == nil {
		c.err = fmt.Errorf("it nests deeper than %d levels at byte %d", MaxDepth, c.pos)
	}
	if c.err != nil || c.take(closing) {
		return false
	}
	c.depth++
	return true
}

func (c *cursor) next(closing byte, want string) (more bool) {
	if c.err == nil && c.take(',') {
		return true
	}
	if !c.take(closing) {
		c.fail(want)
	}
	c.depth--
	return false
}

// skip passes over one value and returns its bytes.
func (c *cursor) skip() []byte {
	first := c.peek()
	start := c.pos
	switch first {
	case '"':
		c.quoted()
	case '{':
		for key := range c.members {
			if c.blobs != nil && c.peek() == '"' && holdsMedia(key) {
				if at := c.pos; len(c.skip()) >= minBlobBytes {
					*c.blobs = append(*c.blobs, span{at, c.pos})
				}
			}
		}
	case '[':
		for range c.elements {
		}
	case 't':
		c.literal("true")
	case 'f':
		c.literal("false")
	case 'n':
		c.literal("null")
	default:
		c.number()
	}
	return c.data[start:c.pos]
}

// quoted passes over the string at the cursor, and returns what is between its quotes.
func (c *cursor) quoted() []byte {
	start := c.pos + 1
	for at := start; ; at++ {
		n := bytes.IndexByte(c.data[at:], '"')
		if n < 0 {
			c.pos = len(c.data)
			c.fail("a closing quote")
			return nil
		}
		at += n
		backslashes := 0
		for c.data[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			c.pos = at + 1
			return c.data[start:at]
		}
	}
}

func (c *cursor) literal(word string) {
	if end := c.pos + len(word); end <= len(c.data) && string(c.data[c.pos:end]) == word {
		c.pos = end
	} else {
		c.fail("a value")
	}
}

func (c *cursor) number() {
	c.accept('-', '-')
	if !c.accept('0', '0') {
		c.digits("a value")
	}
	if c.accept('.', '.') {
		c.digits("a digit")
	}
	if c.accept('e', 'E') {
		c.accept('+', '-')
		c.digits("a digit")
	}
}

func (c *cursor) accept(a, b byte) bool {
	if c.pos < len(c.data) && (c.data[c.pos] == a || c.data[c.pos] == b) {
		c.pos++
		return true
	}
	return false
}

func (c *cursor) digits(want string) {
	start := c.pos
	for c.pos < len(c.data) && isDigit(c.data[c.pos]) {
		c.pos++
	}
	if c.pos == start {
		c.fail(want)
	}
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// text reads a string without undoing its escapes. It returns nil for any other value.
func (c *cursor) text() []byte {
	if c.peek() != '"' {
		c.skip()
		return nil
	}
	return c.quoted()
}

// amount reads a number that is not negative. It reports false for any other value.
func (c *cursor) amount() (float64, bool) {
	const largest = 1 << 30 // keeps sums of amounts far from overflow
	raw := c.skip()
	if len(raw) == 0 || !isDigit(raw[0]) {
		return 0, false
	}
	n, err := strconv.ParseFloat(string(raw), 64)
	return min(n, largest), err == nil
}

func (c *cursor) count() int {
	n, _ := c.amount()
	return int(n)
}

// end checks that nothing follows the value just read.
func (c *cursor) end() {
	if c.peek(); c.pos < len(c.data) {
		c.fail("the end")
	}
}

// unescape decodes what was between a string's quotes. It reports false if an escape is broken.
func unescape(raw []byte) ([]byte, bool) {
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw, true
	}
	var s string
	err := json.Unmarshal([]byte(`"`+string(raw)+`"`), &s)
	return []byte(s), err == nil
}
