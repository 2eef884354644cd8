package kvevents

import (
	"math/bits"

	"github.com/zeebo/xxh3"
)

// markTokens is the distance between marks: about one block of the router's index.
const markTokens = 64

// A mark names a prompt's tokens up to a multiple of markTokens. Marks do not depend on the size of blocks,
// which differs between engines, and between the tiers of one.
type mark uint64

// A chain is the hash of a prompt's first tokens.
type chain struct {
	hash   uint64
	tokens int
}

// newChain starts a prompt. Those that differ in any of these share no cache in an engine.
func newChain(model, adapter, salt string) chain {
	return chain{hash: xxh3.HashStringSeed(salt, xxh3.HashStringSeed(adapter, xxh3.HashString(model)))}
}

// extend appends the marks that the tokens pass.
func (c *chain) extend(marks []mark, tokens []uint32) []mark {
	const oddMultiplier = 0x9e3779b97f4a7c15
	for _, token := range tokens {
		c.hash = (bits.RotateLeft64(c.hash, 29) ^ uint64(token)) * oddMultiplier
		if c.tokens++; c.tokens%markTokens == 0 {
			marks = append(marks, mark(c.hash))
		}
	}
	return marks
}
