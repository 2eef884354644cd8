package keda

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// KEDA's few messages are read and written by their fields' numbers, so this codec passes bytes as they are.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(message any) ([]byte, error) { return message.([]byte), nil }

func (codec) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = data
	return nil
}

// fields returns each value of a field that holds text or messages.
func fields(message []byte, wanted protowire.Number) (values [][]byte, _ error) {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, protowire.ParseError(size)
		} else if number == wanted && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			values = append(values, value)
		}
		message = message[size:]
	}
	return values, nil
}

// field is for one that is not repeated. It is empty if the message lacks it or is malformed.
func field(message []byte, wanted protowire.Number) []byte {
	if values, _ := fields(message, wanted); len(values) > 0 {
		return values[len(values)-1]
	}
	return nil
}

// readMetadata returns the scalerMetadata of a ScaledObjectRef.
func readMetadata(ref []byte) (map[string]string, error) {
	const scalerMetadata, key, value = 3, 1, 2
	entries, err := fields(ref, scalerMetadata)
	metadata := map[string]string{}
	for _, entry := range entries {
		metadata[string(field(entry, key))] = string(field(entry, value))
	}
	return metadata, err
}

// refOf returns the ScaledObjectRef of a GetMetricsRequest.
func refOf(request []byte) []byte { return field(request, 1) }

// activity is an IsActiveResponse.
func activity(active bool) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), protowire.EncodeBool(active))
}

// metric is a GetMetricSpecResponse or a GetMetricsResponse, which have one shape. Older KEDAs read the whole number.
func metric(name string, value int) []byte {
	m := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), name)
	m = protowire.AppendVarint(protowire.AppendTag(m, 2, protowire.VarintType), uint64(value))
	m = protowire.AppendFixed64(protowire.AppendTag(m, 3, protowire.Fixed64Type), math.Float64bits(float64(value)))
	return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), m)
}
