package envoy

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// codec is gRPC's own, with finer sizes of buffers. That one clears a megabyte for each message over 32 KiB.
type codec struct{ buffers mem.BufferPool }

func newCodec() codec {
	buffers, _ := mem.NewBinaryTieredBufferPool(9, 12, 14, 15, 16, 17, 18, 19, 20) // it fails only for sizes beyond an int
	return codec{buffers}
}

func (codec) Name() string { return "proto" }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	size := proto.Size(message.(proto.Message))
	encode := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend
	if mem.IsBelowBufferPoolingThreshold(size) {
		data, err := encode(make([]byte, 0, size), message.(proto.Message))
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	room := c.buffers.Get(size)
	_, err := encode((*room)[:0], message.(proto.Message))
	return mem.BufferSlice{mem.NewBuffer(room, c.buffers)}, err
}

func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	whole := data.MaterializeToBuffer(c.buffers)
	defer whole.Free()
	return proto.Unmarshal(whole.ReadOnlyData(), message.(proto.Message))
}
