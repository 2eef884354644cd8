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

// A removable is a top-level member that a replica may not get to see. Its span starts where the
// member before it ends, so that it takes that comma along.
type removable struct {
	span
	nextKey  int
	priority bool
}

const maxRemovable = 32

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

// Edits are the changes that a replica should see, beside the removal of engine-internal fields.
type Edits struct {
	// Model replaces the model's name, unless it is empty.
	Model string
	// AskUsage makes a stream end with a usage event.
	AskUsage bool
	// Salt sets cache_salt in place of the client's, unless it is empty or the body is a form.
	Salt string
	// DropPriority removes the client's priority.
	DropPriority bool
	// Continue, unless it is nil, asks for the rest of that answer. It and the request must be
	// Continuable. The pieces point into its text, which later events and Forget leave intact.
	Continue *Transcript
	// Extra is further top-level members, each led by a comma. Their keys must be ones that are removed from clients' bodies.
	Extra []byte
}

// Body appends the pieces of the edited body to parts. All other bytes stay as the client sent them.
func (r *Request) Body(parts [][]byte, edits Edits) [][]byte {
	var room [4]splice
	splices := r.removals(room[:0], edits.DropPriority)
	emptied := len(splices) == r.members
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
	if edits.Salt != "" && !r.form && len(r.body) > 0 {
		value, _ := json.Marshal(edits.Salt)
		salt := r.set("cache_salt", r.saltAt, value)
		if emptied {
			salt.with, emptied = salt.with[len(","):], false
		}
		splices = append(splices, salt)
	}
	if edits.Continue != nil {
		splices = r.continuation(splices, edits.Continue)
	}
	if extra := edits.Extra; len(extra) > 0 && !r.form && len(r.body) > 0 {
		if emptied {
			extra = extra[len(","):]
		}
		splices = append(splices, insert(r.closingAt, extra))
	}
	return apply(parts, r.body, splices)
}

// apply appends the pieces of the spliced text to parts.
func apply(parts [][]byte, text []byte, splices []splice) [][]byte {
	sortSplices(splices)
	at := 0
	for _, s := range splices {
		parts, at = append(parts, text[at:s.start], s.with), s.end
	}
	return append(parts, text[at:])
}

// sortSplices keeps insertions at one place in their order.
func sortSplices(splices []splice) {
	slices.SortStableFunc(splices, func(a, b splice) int { return cmp.Or(a.start-b.start, a.end-b.end) })
}

// removals appends one splice for each member that goes. Those that lead the object have no comma
// before them, and take the one after.
func (r *Request) removals(splices []splice, dropPriority bool) []splice {
	leadEnd := bytes.IndexByte(r.body, '{') + 1
	cutTo := leadEnd
	for _, m := range r.removable {
		switch {
		case m.priority && !dropPriority:
		case m.start == leadEnd:
			splices = append(splices, splice{span: span{cutTo, m.nextKey}})
			leadEnd, cutTo = m.end, m.nextKey
		default:
			splices = append(splices, splice{span: m.span})
		}
	}
	return splices
}

// set replaces a top-level value, or adds the member if the body has none.
func (r *Request) set(key string, at span, value []byte) splice {
	if at.found() {
		return splice{at, value}
	}
	return insert(r.closingAt, append([]byte(`,"`+key+`":`), value...))
}

func insert(at int, text []byte) splice { return splice{span{at, at}, text} }
