package kvtier

import (
	"math"
	"slices"
)

// What the index spends on a block, and on a run with one holder.
const (
	bytesPerBlock   = 9
	bytesPerHolding = 200
)

// A Cache is the index's picture of one replica's KV cache.
type Cache struct {
	index    *Index
	ring     holding // ring.older is the most recently used holding, ring.newer the least
	blocks   int
	holdings int
	capacity int // in blocks

	// Engines evict by rules of their own, so replies teach a horizon: a prefix is believed to be
	// there until that many blocks have been written after it.
	written int
	horizon float64

	matched   int
	matchedIn uint64
}

// A holding is one cache's copy of one run.
type holding struct {
	cache        *Cache
	run          *run
	usedAt       int // the cache's written count at the last use
	older, newer *holding
}

// NewCache adds an empty cache, bounded only by its share of the index.
func (x *Index) NewCache() *Cache {
	c := &Cache{index: x, capacity: math.MaxInt, horizon: math.Inf(1)}
	c.ring.older, c.ring.newer = &c.ring, &c.ring
	x.caches = append(x.caches, c)
	for _, other := range x.caches {
		other.trim()
	}
	return c
}

// SetCapacity bounds the cache to what the engine can hold, in blocks.
func (c *Cache) SetCapacity(blocks int) {
	c.capacity = blocks
	c.trim()
}

// Clear forgets everything, as an engine does when it restarts.
func (c *Cache) Clear() {
	for c.holdings > 0 {
		c.drop(c.ring.newer)
	}
	c.horizon = math.Inf(1)
}

// Close takes the cache out of its index. Nothing may be recorded in it afterwards.
func (c *Cache) Close() {
	c.Clear()
	c.index.caches = slices.DeleteFunc(c.index.caches, func(other *Cache) bool { return other == c })
}

// A Claim is what the index had on record for a prompt when it was sent.
type Claim struct {
	blocks int
	age    int
}

// Bytes map to tokens only roughly, so a reply is judged with a margin on either side.
const (
	hitShare       = 0.85
	missShare      = 0.6
	minJudgedClaim = 4 // blocks
)

// Correct compares a claim with the blocks that the engine says it reused, and moves the point at
// which old prefixes are taken to be evicted.
func (c *Cache) Correct(claim Claim, reused int) {
	if claim.blocks < minJudgedClaim {
		return
	}
	age := float64(claim.age + 1)
	switch share := float64(reused) / float64(claim.blocks); {
	case share >= hitShare:
		c.horizon = max(c.horizon, 1.25*age)
	case share < missShare:
		c.written += claim.blocks - reused
		if age <= c.horizon {
			c.horizon = 0.8 * min(c.horizon, max(age, float64(c.blocks)))
		}
	}
}

// claim reports how much of path c holds, and the age of the block that a hit must reach.
func (c *Cache) claim(path []*run) Claim {
	var claim Claim
	for _, r := range path {
		if r.holdingOf(c) == nil {
			break
		}
		claim.blocks += len(r.hashes)
	}
	for depth, i := 0, 0; float64(depth) < hitShare*float64(claim.blocks); i++ {
		depth += len(path[i].hashes)
		claim.age = c.written - path[i].holdingOf(c).usedAt
	}
	return claim
}

func (c *Cache) touch(r *run) {
	h := r.holdingOf(c)
	if h != nil {
		h.unlink()
	} else {
		h = &holding{cache: c, run: r}
		r.holdings = append(r.holdings, h)
		c.holdings++
		c.blocks += len(r.hashes)
		c.written += len(r.hashes)
	}
	h.linkOlderThan(&c.ring)
}

func (c *Cache) trim() {
	share := c.index.maxBytes / len(c.index.caches)
	for c.holdings > 0 && (c.blocks > c.capacity || c.bytes() > share) {
		oldest := c.ring.newer
		excess := max(c.blocks-c.capacity, (c.bytes()-share)/bytesPerBlock+1)
		if keep := len(oldest.run.hashes) - excess; keep > 0 {
			c.index.split(oldest.run, keep)
		}
		c.drop(c.ring.newer)
	}
}

func (c *Cache) drop(h *holding) {
	h.unlink()
	r := h.run
	c.holdings--
	c.blocks -= len(r.hashes)
	r.holdings = slices.DeleteFunc(r.holdings, func(other *holding) bool { return other == h })
	if len(r.holdings) == 0 {
		delete(c.index.runs, r.hashes[0])
	}
}

func (c *Cache) bytes() int { return c.blocks*bytesPerBlock + c.holdings*bytesPerHolding }

func (h *holding) believed() bool { return float64(h.cache.written-h.usedAt+1) <= h.cache.horizon }

func (h *holding) linkOlderThan(next *holding) {
	h.newer, h.older = next, next.older
	h.newer.older, h.older.newer = h, h
}

func (h *holding) unlink() { h.newer.older, h.older.newer = h.older, h.newer }
