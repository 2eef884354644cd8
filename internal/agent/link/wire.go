package link

import (
	"bytes"
	"io"
)

// The wire is a series of sessions, each a greeting and then yamux's bytes. The gateway greets, and the agent says the
// same back. A greeting begins with a byte that is escaped everywhere else, so it is found after a cut at any point.
//
// Paused sandboxes hold old agents: a later gateway must still speak each version that was ever released.
const (
	version = '1'

	escape       = 0xF5 // not in any UTF-8 text
	literalMark  = 0    // after escape: that byte itself
	greetingMark = 1    // after escape: a greeting
)

// A greeting is a version, and letters that tell its session from earlier ones.
type greeting [17]byte

func (g greeting) encoded() []byte { return append([]byte{escape, greetingMark}, g[:]...) }

func escaped(data []byte) []byte {
	if bytes.IndexByte(data, escape) < 0 {
		return data
	}
	return bytes.ReplaceAll(data, []byte{escape}, []byte{escape, literalMark})
}

// decode passes on what it finds until the input ends. Any bytes will do.
func decode(in io.Reader, onGreeting func(greeting), onData func([]byte)) error {
	var (
		buffer      = make([]byte, 32<<10)
		afterEscape bool
		hello       greeting
		missing     int // of the greeting's bytes
	)
	for {
		n, err := in.Read(buffer)
		data := buffer[:0]
		flush := func() {
			if len(data) > 0 {
				onData(data)
			}
			data = buffer[:0]
		}
		for _, b := range buffer[:n] {
			switch {
			case b == escape:
				afterEscape, missing = true, 0
			case afterEscape && b == greetingMark:
				afterEscape, missing = false, len(hello)
			case afterEscape:
				afterEscape, data = false, append(data, escape)
			case missing > 0:
				hello[len(hello)-missing] = b
				if missing--; missing == 0 {
					flush()
					onGreeting(hello)
				}
			default:
				data = append(data, b)
			}
		}
		flush()
		if err != nil {
			return err
		}
	}
}
