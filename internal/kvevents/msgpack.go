package kvevents

import (
	"encoding/binary"

	"github.com/tinylib/msgp/msgp"
	"github.com/zeebo/xxh3"
)

// A decoder reads msgpack until its first error. What it allocates is in proportion to what it has read.
type decoder struct {
	rest   []byte
	err    error
	sglang bool
}

// hash makes a whole digest and vLLM's short form of it, its last eight bytes, the same.
func (d *decoder) hash() (hash uint64, ok bool) {
	switch d.next() {
	case msgp.BinType:
		var digest []byte
		if digest, d.rest, d.err = msgp.ReadBytesZC(d.rest); len(digest) < 8 {
			return xxh3.Hash(digest), true
		}
		return binary.BigEndian.Uint64(digest[len(digest)-8:]), true
	case msgp.StrType:
		return xxh3.HashString(d.text()), true
	default:
		return d.integer()
	}
}

func (d *decoder) count() int {
	n, _ := d.integer()
	return int(min(n, 1<<30))
}

// integer, like text, leaves a value of another type unread.
func (d *decoder) integer() (n uint64, ok bool) {
	switch d.next() {
	case msgp.UintType:
		n, d.rest, d.err = msgp.ReadUint64Bytes(d.rest)
	case msgp.IntType:
		var signed int64
		signed, d.rest, d.err = msgp.ReadInt64Bytes(d.rest)
		n = uint64(signed)
	default:
		return 0, false
	}
	return n, true
}

func (d *decoder) text() (text string) {
	if d.next() == msgp.StrType {
		text, d.rest, d.err = msgp.ReadStringBytes(d.rest)
	}
	return text
}

func (d *decoder) next() msgp.Type {
	if d.err != nil {
		return msgp.InvalidType
	}
	return msgp.NextType(d.rest)
}

// elements yields the indexes of an array, and skips each element that the loop leaves unread.
func (d *decoder) elements(yield func(int) bool) {
	if d.next() != msgp.ArrayType {
		return
	}
	var n uint32
	n, d.rest, d.err = msgp.ReadArrayHeaderBytes(d.rest)
	for i := 0; i < int(n) && d.err == nil; i++ {
		before := len(d.rest)
		if !yield(i) {
			return
		}
		d.skipIfAt(before)
	}
}

// fields yields the keys of a map, or the given names for the elements of an array.
func (d *decoder) fields(names []string) func(func(string) bool) {
	return func(yield func(string) bool) {
		if d.next() != msgp.MapType {
			d.elements(func(i int) bool { return i >= len(names) || yield(names[i]) })
			return
		}
		var n uint32
		for n, d.rest, d.err = msgp.ReadMapHeaderBytes(d.rest); n > 0 && d.err == nil; n-- {
			before := len(d.rest)
			name := d.text()
			d.skipIfAt(before)
			if before = len(d.rest); !yield(name) {
				return
			}
			d.skipIfAt(before)
		}
	}
}

func (d *decoder) skipIfAt(left int) {
	if d.err == nil && len(d.rest) == left {
		d.rest, d.err = msgp.Skip(d.rest)
	}
}
