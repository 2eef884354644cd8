package slots

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// A layout is what an engine's own file shows of its cache. No route of llama.cpp tells it, and it loads no file that differs.
type layout struct {
	version uint32
	// streams is 1 if the slots share one cache, and else their number.
	streams uint32
	// types is empty for a cache that is not plain attention, as that of a recurrent model.
	types string
}

func (l layout) String() string {
	return fmt.Sprintf("%s, %d-way, format %d", cmp.Or(l.types, "other"), l.streams, l.version)
}

const llamaMagic = 0x67677371

// typeNames has ggml's numbers for what --cache-type-k takes.
var typeNames = map[uint32]string{0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 20: "iq4_nl", 30: "bf16"}

// A numberReader gives zeros after its first error.
type numberReader struct {
	*bufio.Reader
	err error
}

func (r *numberReader) next() (n uint32) {
	if r.err == nil {
		r.err = binary.Read(r, binary.LittleEndian, &n)
	}
	return n
}

func (r *numberReader) skip(count, each uint32) {
	if r.err == nil {
		_, r.err = io.CopyN(io.Discard, r, int64(count)*int64(each))
	}
}

// readLayout needs a file with at least one token.
func readLayout(from io.Reader) (layout, error) {
	r := &numberReader{Reader: bufio.NewReader(from)}
	magic, version, tokens := r.next(), r.next(), r.next()
	r.skip(tokens, 4)
	l := layout{version: version, streams: r.next()}
	if r.err != nil {
		return l, r.err
	} else if magic != llamaMagic {
		return l, errors.New("it is not a slot file of llama.cpp")
	}
	if l.types = readTypes(r, l.streams); r.err != nil && !errors.Is(r.err, io.EOF) && !errors.Is(r.err, io.ErrUnexpectedEOF) {
		return l, r.err
	}
	return l, nil
}

func readTypes(r *numberReader, streams uint32) string {
	const mostLayers = 512
	var cells uint32
	for ; cells == 0 && streams > 0 && r.err == nil; streams-- {
		cells = r.next()
	}
	for range cells { // a position, and the one sequence that it belongs to
		if r.next(); r.next() != 1 {
			return ""
		}
		r.next()
	}
	transposed, layers := r.next(), r.next()
	if transposed > 1 || layers == 0 || layers > mostLayers {
		return ""
	}
	var keys uint32
	for range layers {
		keys = r.next()
		rowBytes, _ := r.next(), r.next()
		r.skip(cells, rowBytes)
	}
	k, v := typeNames[keys], typeNames[r.next()]
	switch {
	case k == "" || v == "" || r.err != nil:
		return ""
	case transposed == 1: // as without flash attention
		return k + "/" + v + " transposed"
	}
	return k + "/" + v
}
