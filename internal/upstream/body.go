package upstream

import (
	"errors"
	"strings"
)

// A decoder takes a body's framing off, in place, from bytes that may be cut anywhere.
type decoder struct {
	state    decoderState
	left     int64 // of the body, or of the chunk
	digits   int
	overhead int // framing bytes since the last data
}

type decoderState uint8

const (
	finished decoderState = iota
	untilClose
	fixedLength
	chunkSize
	chunkExtension
	chunkSizeLF
	chunkData
	chunkEndCR
	chunkEndLF
	trailerStart
	trailerLine
	trailerLF
	lastLF
)

// maxOverhead bounds a chunk's extensions, and the trailer.
const maxOverhead = 2048

var errBadChunk = errors.New("its reply has broken chunk framing")

func newDecoder(h *Head) decoder {
	switch {
	case h.chunked:
		return decoder{state: chunkSize}
	case h.Length < 0:
		return decoder{state: untilClose}
	case h.Length > 0:
		return decoder{state: fixedLength, left: h.Length}
	}
	return decoder{}
}

// decode returns the body bytes within data, and whether anything follows the body's end.
// On an error it still returns the bytes before it.
func (d *decoder) decode(data []byte) (body []byte, surplus bool, err error) {
	for len(data) > 0 && d.state != finished {
		switch d.state {
		case untilClose:
			return data, false, nil
		case fixedLength, chunkData:
			n := int(min(d.left, int64(len(data))))
			if body == nil {
				body = data[:n]
			} else {
				body = append(body, data[:n]...) // moves it back over the framing
			}
			data, d.left, d.overhead = data[n:], d.left-int64(n), 0
			if d.left == 0 && d.state == chunkData {
				d.state = chunkEndCR
			} else if d.left == 0 {
				d.state = finished
			}
		default:
			if d.overhead++; !d.step(data[0]) || d.overhead > maxOverhead {
				return body, false, errBadChunk
			}
			data = data[1:]
		}
	}
	return body, len(data) > 0, nil
}

// step takes one byte of chunk framing, and reports whether it belongs there.
func (d *decoder) step(b byte) bool {
	expect := func(want byte, next decoderState) bool {
		d.state = next
		return b == want
	}
	switch d.state {
	case chunkSize:
		const maxDigits = 15
		if digit := strings.IndexByte("0123456789abcdefABCDEF", b); digit >= 0 {
			if digit > 15 {
				digit -= 6
			}
			d.left, d.digits = d.left<<4|int64(digit), d.digits+1
			return d.digits <= maxDigits
		}
		hadDigits := d.digits > 0
		d.digits = 0
		return hadDigits && (expect(';', chunkExtension) || expect('\r', chunkSizeLF))
	case chunkExtension:
		return expect('\r', chunkSizeLF) || !expect('\n', chunkExtension)
	case chunkSizeLF:
		if d.left == 0 {
			return expect('\n', trailerStart)
		}
		return expect('\n', chunkData)
	case chunkEndCR:
		return expect('\r', chunkEndLF)
	case chunkEndLF:
		return expect('\n', chunkSize)
	case trailerStart:
		return expect('\r', lastLF) || !expect('\n', trailerLine)
	case trailerLine:
		return expect('\r', trailerLF) || !expect('\n', trailerLine)
	case trailerLF:
		return expect('\n', trailerStart)
	default:
		return expect('\n', finished)
	}
}
