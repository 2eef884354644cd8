//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

const (
	kilobyte = 1 << 10
	megabyte = 1 << 20

	stampBytes = 16
)

// A chatter makes HTTP requests of one size, as the turns of one conversation after another. All share
// their system message. A conversation's turns also share its history, up to about the last eighth.
type chatter struct {
	request              []byte
	historyAt, lastAt    int // where stamps make the rest a new prefix
	turnsEach, turnsSent int
}

// newChatter fills size with messages of up to 2 KB, which have an escape about every 60 bytes.
func newChatter(size, turnsEach int, stream bool) chatter {
	random := rand.New(rand.NewPCG(1, 0))
	escapes := strings.NewReplacer("Monday. ", `Monday.\n`, "Friday. ", `Friday.\n\n`, "Oslo", `\"Oslo\"`, "Naples", `N\u00e1poles`)
	count := max(4, size/(2*kilobyte))
	end := fmt.Sprintf(`],"model":%q,"max_tokens":1024,"stream":%t}`, model, stream)
	if stream {
		end = strings.TrimSuffix(end, "}") + `,"stream_options":{"include_usage":true}}`
	}

	body, starts := []byte(`{"messages":[`), make([]int, count)
	for i := range count {
		role := []string{"assistant", "user"}[i%2]
		if i == 0 {
			role = "system"
		}
		body = fmt.Appendf(body, `{"role":%q,"content":"`, role)
		starts[i] = len(body)
		body = append(body, strings.Repeat("0", stampBytes)...)
		until := (size-len(end))*(i+1)/count - len(`"},`)
		for len(body) < until {
			body = append(body, escapes.Replace(shippingLog(random, 1))...)
		}
		// Cutting at a space keeps escapes whole.
		cut := bytes.LastIndexByte(body[:until], ' ')
		body = append(body[:cut], strings.Repeat(".", until-cut)+`"},`...)
	}
	body = append(body[:len(body)-1], end...)

	head := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nUser-Agent: interop\r\nAccept: application/json\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n", chatPath, len(body))
	return chatter{
		request: append([]byte(head), body...), turnsEach: turnsEach,
		historyAt: len(head) + starts[1], lastAt: len(head) + starts[count-max(1, count/8)],
	}
}

func (c chatter) clone() *chatter {
	c.request = slices.Clone(c.request)
	return &c
}

// next returns a request that is good until the next call.
func (c *chatter) next() []byte {
	if c.turnsSent%c.turnsEach == 0 {
		stamp(c.request[c.historyAt:])
	}
	c.turnsSent++
	stamp(c.request[c.lastAt:])
	return c.request
}

func stamp(text []byte) { hex.Encode(text, binary.LittleEndian.AppendUint64(nil, rand.Uint64())) }
