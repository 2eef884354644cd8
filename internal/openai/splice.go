package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
)

// A splice replaces a span of the body.
type splice struct {
	span
	with []byte
}

const maxRemovals = 32

var (
	jsonTrue            = []byte(`true`)
	usageMember         = []byte(`"include_usage":true`)
	usageMemberAndComma = []byte(`"include_usage":true,`)
	usageOptions        = []byte(`{"include_usage":true}`)
	usageField          = []byte(`,"stream_options":{"include_usage":true}`)
)

// steersEngine reports whether a field reaches into an engine: it can make it dial an address, or
// take over another user's slot.
func steersEngine(key []byte) bool {
	switch string(key) {
	case "kv_transfer_params", "ec_transfer_params", "id_slot":
		return true
	}
	return bytes.HasPrefix(key, []byte("bootstrap_"))
}

func (r *Request) remove(s span) { r.removals = append(r.removals, splice{span: s}) }

// Edits are the changes that a replica should see, beside the removal of engine-internal fields.
type Edits struct {
	// Model replaces the model's name, unless it is empty.
	Model string
	// AskUsage makes a stream end with a usage event.
	AskUsage bool
}

// Body appends the pieces of the edited body to parts. All other bytes stay as the client sent them.
func (r *Request) Body(parts [][]byte, edits Edits) [][]byte {
	var room [4]splice
	splices := append(room[:0], r.removals...)
	if edits.Model != "" && r.Model != "" {
		name := []byte(edits.Model)
		if !r.form {
			name, _ = json.Marshal(edits.Model) // a string always encodes
		}
		splices = append(splices, splice{r.modelAt, name})
	}
	if edits.AskUsage && r.Stream && !r.form {
		if !r.hasOptions {
			splices = append(splices, splice{span{r.streamEnd, r.streamEnd}, usageField})
		} else if r.usageEdit.with != nil {
			splices = append(splices, r.usageEdit)
		}
	}
	slices.SortFunc(splices, func(a, b splice) int { return cmp.Or(a.start-b.start, a.end-b.end) })

	at := 0
	for _, s := range splices {
		parts, at = append(parts, r.body[at:s.start], s.with), s.end
	}
	return append(parts, r.body[at:])
}
