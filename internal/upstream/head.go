package upstream

import (
	"bytes"
	"errors"
	"strconv"

	"golang.org/x/net/http/httpguts"
)

// A Field is one header line.
type Field struct{ Name, Value []byte }

// Is compares the field's name, without regard to case.
func (f Field) Is(name string) bool { return equalFold(f.Name, name) }

// IsAny reports whether the field has one of the names.
func (f Field) IsAny(names []string) bool {
	for _, name := range names {
		if len(name) == len(f.Name) && f.Is(name) {
			return true
		}
	}
	return false
}

func equalFold(b []byte, s string) bool { return len(b) == len(s) && bytes.EqualFold(b, []byte(s)) }

// A Head is a reply's status line and header.
type Head struct {
	Status int
	Fields []Field
	// Length is the body's announced size, or -1.
	Length int64

	chunked   bool
	keepAlive bool
}

// Get returns the first value of a field.
func (h *Head) Get(name string) []byte {
	for _, f := range h.Fields {
		if f.Is(name) {
			return f.Value
		}
	}
	return nil
}

// headLength returns the size of the head at the start of data, or zero if it is not whole. The first
// from bytes are known not to hold its end.
func headLength(data []byte, from int) int {
	for at := max(from-2, 0); ; {
		n := bytes.IndexByte(data[at:], '\n')
		if n < 0 {
			return 0
		}
		at += n + 1
		if bytes.HasPrefix(data[at:], []byte("\r\n")) {
			return at + 2
		} else if bytes.HasPrefix(data[at:], []byte("\n")) {
			return at + 1
		}
	}
}

// parse reads a whole head, and points into it. It refuses whatever leaves the body's end in doubt.
func (h *Head) parse(data []byte) error {
	*h = Head{Fields: h.Fields[:0], Length: -1}
	line, data := cutLine(data)
	const shortest = len("HTTP/1.1 200")
	if len(line) < shortest || len(line) > shortest && line[shortest] != ' ' {
		return errNotHTTP
	}
	version := string(line[:len("HTTP/1.1 ")])
	status, err := strconv.ParseUint(string(line[len(version):shortest]), 10, 16)
	if version != "HTTP/1.1 " && version != "HTTP/1.0 " || err != nil || status < 100 {
		return errNotHTTP
	}
	h.Status, h.keepAlive = int(status), version == "HTTP/1.1 "

	for line, data = cutLine(data); len(line) > 0; line, data = cutLine(data) {
		name, value, found := bytes.Cut(line, []byte(":"))
		f := Field{name, bytes.Trim(value, " \t")}
		if !found || !f.Valid() {
			return errors.New("its reply has a malformed header")
		}
		if err := h.noteFraming(f); err != nil {
			return err
		}
		h.Fields = append(h.Fields, f)
	}
	if h.chunked && (h.Length >= 0 || version != "HTTP/1.1 ") {
		return errFraming
	}
	if h.Status < 200 || h.Status == 204 || h.Status == 304 {
		h.Length, h.chunked = 0, false
	}
	return nil
}

var (
	errNotHTTP = errors.New("its reply is not HTTP/1.1")
	errFraming = errors.New("its reply has a bad Content-Length or Transfer-Encoding")
)

func (h *Head) noteFraming(f Field) error {
	switch {
	case f.Is("Content-Length"):
		length, err := strconv.ParseUint(string(f.Value), 10, 63)
		if err != nil || h.Length >= 0 && !bytes.Equal(f.Value, h.Get("Content-Length")) {
			return errFraming
		}
		h.Length = int64(length)
	case f.Is("Transfer-Encoding"):
		if h.chunked || string(bytes.ToLower(f.Value)) != "chunked" {
			return errFraming
		}
		h.chunked = true
	case f.Is("Connection"):
		h.keepAlive = h.keepAlive && !HasToken(f.Value, []byte("close"))
	}
	return nil
}

// HasToken reports whether a comma-separated header value holds the token.
func HasToken(list, token []byte) bool {
	for item := range bytes.SplitSeq(list, []byte(",")) {
		if bytes.EqualFold(bytes.TrimSpace(item), token) {
			return true
		}
	}
	return false
}

func cutLine(data []byte) (line, rest []byte) {
	line, rest, _ = bytes.Cut(data, []byte("\n"))
	return bytes.TrimSuffix(line, []byte("\r")), rest
}

// Valid reports whether HTTP allows the name and the value.
func (f Field) Valid() bool {
	for _, b := range f.Name {
		if !httpguts.IsTokenRune(rune(b)) {
			return false
		}
	}
	for _, b := range f.Value {
		if b < ' ' && b != '\t' || b == 0x7f {
			return false
		}
	}
	return len(f.Name) > 0
}
