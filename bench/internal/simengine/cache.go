package simengine

// A cache is paged KV memory. Blocks that no request holds stay until their room is needed,
// and the one released longest ago goes first.
type cache struct {
	capacity int
	held     int // blocks that running requests hold, named or not
	named    map[uint64]*block
	free     block // a ring; free.next is evicted next
	freeSize int
}

type block struct {
	hash       uint64
	holders    int
	prev, next *block
}

func newCache(capacity int) *cache {
	c := &cache{capacity: capacity, named: make(map[uint64]*block, capacity)}
	c.free.prev, c.free.next = &c.free, &c.free
	return c
}

// admit takes room for a request, and returns the leading blocks that it found computed.
func (c *cache) admit(hashes []uint64, size int) (found []*block, ok bool) {
	needed := size
	found = make([]*block, 0, len(hashes))
	for _, hash := range hashes {
		b := c.named[hash]
		if b == nil {
			break
		}
		if found = append(found, b); b.holders > 0 {
			needed--
		}
	}
	if c.held+needed > c.capacity {
		return nil, false
	}
	for _, b := range found {
		c.hold(b)
	}
	c.held += size - len(found)
	for c.held+c.freeSize > c.capacity {
		delete(c.named, c.free.next.hash)
		c.unlink(c.free.next)
	}
	return found, true
}

// name turns one of a request's own blocks into one that others can find.
func (c *cache) name(hash uint64) *block {
	b := c.named[hash]
	if b == nil {
		b = &block{hash: hash, holders: 1}
		c.named[hash] = b
		return b
	}
	c.held--
	c.hold(b)
	return b
}

func (c *cache) hold(b *block) {
	if b.holders++; b.holders == 1 {
		c.unlink(b)
		c.held++
	}
}

// release frees a request's blocks, last first, so that the start of a prompt lasts longest.
func (c *cache) release(named []*block, size int) {
	c.held -= size - len(named)
	for i := len(named) - 1; i >= 0; i-- {
		b := named[i]
		if b.holders--; b.holders == 0 {
			b.prev, b.next = c.free.prev, &c.free
			b.prev.next, b.next.prev = b, b
			c.held--
			c.freeSize++
		}
	}
}

func (c *cache) unlink(b *block) {
	b.prev.next, b.next.prev = b.next, b.prev
	c.freeSize--
}
