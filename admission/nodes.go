package admission

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
)

const (
	mostCards = 64
	// fanOut bounds the nodes under one parent, by unnamed domains below the lowest tier.
	fanOut = 64
	// negligible is how much of a card others may hold, as a desktop does, while it still counts as whole.
	negligible = one / 20
)

// A flavor is the nodes of one type.
type flavor struct {
	name       string
	dim        int
	cardMemory int64
	mig        []profile // smallest first
	mostCards  int
	root       *domain
	turnover   turnover
	// ideal is the same tree with nothing on it, for asking whether a gang could ever fit.
	ideal *flavor
}

// A profile takes a share of a card, and gives that part of its memory.
type profile struct {
	name          string
	share, memory int64
}

// A domain is a node, or all that lie under one switch. Its sums leave unhealthy nodes out.
type domain struct {
	name     string
	tier     int // zero for nodes and for unnamed domains
	parent   *domain
	children []*domain
	byName   map[string]*domain
	node     *node
	free     amounts
	// withWhole counts its nodes by how many wholly free cards they have.
	withWhole []int32
	denied    []wish
}

type node struct {
	domain
	flavor  *flavor
	healthy bool
	size    amounts
	// left is what is not booked, whatever its health. Its GPUs leave out what other programs hold.
	left  amounts
	cards []card
	whole int
	gangs []*gang
}

type card struct{ booked, foreign int64 }

func (c card) room() int64 {
	if c.foreign <= negligible {
		return one - c.booked
	}
	return max(one-c.booked-c.foreign, 0)
}

// AddNode adds a healthy node. Domains are made from its labels; one that lacks a label is alone in that tier.
func (l *Ledger) AddNode(spec Node) error {
	var size amounts
	if err := l.names.read(spec.Resources, size[:], true); err != nil {
		return err
	} else if spec.Name == "" || l.nodes[spec.Name] != nil {
		return fmt.Errorf("the node name %q is empty or used twice", spec.Name)
	} else if size[gpu]%one != 0 || size[gpu] > mostCards*one {
		return fmt.Errorf("a node has a whole number of GPUs, up to %d", mostCards)
	}
	f, err := l.flavorOf(spec)
	if err != nil {
		return err
	}
	l.nodes[spec.Name] = f.add(spec, size, l.tiers)
	size[spareCPU], size[spareMemory] = size[cpu], size[memory]
	f.ideal.add(spec, size, l.tiers)
	l.count(l.nodes[spec.Name], 1)
	for dim, amount := range size {
		l.size[dim] += amount
	}
	l.size[f.dim] += size[gpu]
	return nil
}

func (l *Ledger) flavorOf(spec Node) (*flavor, error) {
	f := &flavor{name: spec.Type, cardMemory: spec.GPUMemory}
	if spec.GPUMemory < 0 || len(spec.MIG) > 0 && spec.GPUMemory == 0 {
		return nil, errors.New("MIG profiles need the GPUs' memory")
	}
	for _, name := range spec.MIG {
		share, bytes, err := migShare(name, spec.GPUMemory)
		if err != nil {
			return nil, err
		}
		f.mig = append(f.mig, profile{name, share, partOf(bytes, spec.GPUMemory)})
	}
	slices.SortStableFunc(f.mig, func(a, b profile) int { return cmp.Compare(a.share, b.share) })
	if at := slices.IndexFunc(l.flavors, func(known *flavor) bool { return known.name == f.name }); at >= 0 {
		if known := l.flavors[at]; known.cardMemory != f.cardMemory || !slices.Equal(known.mig, f.mig) {
			return nil, fmt.Errorf("nodes of the type %q differ in GPU memory or MIG profiles; give each kind a type of its own", f.name)
		}
		return l.flavors[at], nil
	}
	var err error
	if f.dim, err = l.names.dim("gpu."+f.name, true); err != nil {
		return nil, err
	}
	f.ideal = new(*f)
	f.root, f.ideal.root, l.flavors = &domain{tier: len(l.tiers)}, &domain{tier: len(l.tiers)}, append(l.flavors, f)
	return f, nil
}

func (f *flavor) add(spec Node, size amounts, tiers []string) *node {
	parent := f.root
	for tier := len(tiers) - 1; tier > 0; tier-- {
		name := cmp.Or(spec.Labels[tiers[tier]], "of "+spec.Name)
		if parent.byName == nil {
			parent.byName = map[string]*domain{}
		}
		if parent.byName[name] == nil {
			parent.byName[name] = parent.adopt(&domain{name: name, tier: tier})
		}
		parent = parent.byName[name]
	}
	if last := len(parent.children) - 1; last < 0 || len(parent.children[last].children) == fanOut {
		parent.adopt(new(domain))
	}
	n := &node{domain: domain{name: spec.Name}, flavor: f, healthy: true, size: size, left: size, cards: make([]card, size[gpu]/one)}
	n.node, n.whole, f.mostCards = n, len(n.cards), max(f.mostCards, len(n.cards))
	parent.children[len(parent.children)-1].adopt(&n.domain)
	n.tally(1)
	n.reopen()
	return n
}

func (d *domain) adopt(child *domain) *domain {
	child.parent, d.children = d, append(d.children, child)
	return child
}

// tally adds the node to its domains' sums, or with a sign of -1 takes it out.
func (n *node) tally(sign int64) {
	usable := n.left
	usable[spareCPU], usable[spareMemory] = max(usable[spareCPU], 0), max(usable[spareMemory], 0)
	for d := n.parent; d != nil && n.healthy; d = d.parent {
		if d.free.add(&usable, sign); len(d.withWhole) <= n.whole {
			d.withWhole = append(d.withWhole, make([]int32, n.whole+1-len(d.withWhole))...)
		}
		d.withWhole[n.whole] += int32(sign)
	}
}

// change keeps the sums right through an edit of the node.
func (n *node) change(mayFree bool, edit func()) {
	if n.tally(-1); mayFree {
		n.reopen()
	}
	edit()
	n.left[gpu], n.whole = 0, 0
	for _, c := range n.cards {
		if n.left[gpu] += c.room(); c.room() == one {
			n.whole++
		}
	}
	n.tally(1)
}

func (n *node) reopen() {
	for d := n.parent; d != nil; d = d.parent {
		d.denied = d.denied[:0]
	}
}

func (n *node) book(a *ask, devices uint64, sign int64) {
	n.change(sign < 0, func() {
		n.left.add(&a.need, -sign)
		for ; devices != 0; devices &= devices - 1 {
			n.cards[bits.TrailingZeros64(devices)].booked += sign * a.share
		}
	})
}

// count keeps the capacity that shares are measured against.
func (l *Ledger) count(n *node, sign int64) {
	for dim, amount := range n.size {
		if dim != spareCPU && dim != spareMemory {
			l.root.total[dim] += sign * amount
		}
	}
	l.root.total[n.flavor.dim] += sign * n.size[gpu]
	if len(l.gangs) > 0 {
		for _, q := range l.queues {
			q.measure()
		}
	}
}

// SetHealthy keeps new gangs off a node, or lets them back. Those that run there stay.
func (l *Ledger) SetHealthy(name string, healthy bool) {
	if n := l.nodes[name]; n != nil && n.healthy != healthy {
		n.change(true, func() { n.healthy = healthy })
		l.count(n, map[bool]int64{true: 1, false: -1}[healthy])
	}
}

// SetForeign says how many bytes other programs hold on each of a node's cards.
func (l *Ledger) SetForeign(name string, bytes []int64) {
	if n := l.nodes[name]; n != nil && n.flavor.cardMemory > 0 {
		n.change(true, func() {
			for i := range min(len(bytes), len(n.cards)) {
				n.cards[i].foreign = partOf(bytes[i], n.flavor.cardMemory)
			}
		})
	}
}

// SetSpare says how many cores and bytes are left unused on a node by all but the gangs that yield.
func (l *Ledger) SetSpare(name string, cores float64, bytes int64) {
	if n := l.nodes[name]; n != nil {
		n.change(true, func() {
			for dim, spare := range map[int]int64{spareCPU: int64(cores * one), spareMemory: bytes} {
				n.left[dim], n.size[dim] = n.left[dim]+max(spare, 0)-n.size[dim], max(spare, 0)
			}
		})
		if n.isPressed() && !slices.Contains(l.pressed, n) {
			l.pressed = append(l.pressed, n)
		}
	}
}

func (n *node) isPressed() bool { return n.left[spareCPU] < 0 || n.left[spareMemory] < 0 }

// room returns how many members fit in a node. For any other domain it may be too many.
func (d *domain) room(a *ask) int {
	free, most := &d.free, int64(math.MaxInt32)
	if n := d.node; n != nil {
		if free = &n.left; !n.healthy {
			return 0
		}
	}
	for dim, need := range a.need {
		if need > 0 {
			most = min(most, free[dim]/need)
		}
	}
	if most <= 0 || a.cards == 0 {
		return int(max(most, 0))
	} else if d.node != nil {
		return min(int(most), d.node.roomOnCards(a))
	} else if a.share < one {
		return int(most)
	}
	byCards := 0
	for whole := a.cards; whole < len(d.withWhole); whole++ {
		byCards += int(d.withWhole[whole]) * (whole / a.cards)
	}
	return min(int(most), byCards)
}

func (n *node) roomOnCards(a *ask) (members int) {
	if a.share == one {
		return n.whole / a.cards
	}
	for ; ; members++ { // a member's parts are on different cards
		parts := 0
		for _, c := range n.cards {
			parts += min(int(c.room()/a.share), members+1)
		}
		if parts < (members+1)*a.cards {
			return members
		}
	}
}

// leftOver returns the fewest whole cards that a member would leave on a node of the domain.
func (d *domain) leftOver(a *ask) int {
	least := a.cards
	if a.share < one {
		least = 0
	}
	if d.node != nil {
		return d.node.whole - least
	}
	return slices.IndexFunc(d.withWhole[least:], func(nodes int32) bool { return nodes > 0 })
}

// chooseCards takes the fullest that will do for a member of one card. One of several takes the emptiest, so that
// as many fit as roomOnCards says.
func (n *node) chooseCards(a *ask) (devices uint64) {
	for range a.cards {
		best := -1
		for i, c := range n.cards {
			if devices&(1<<i) == 0 && c.room() >= a.share && (best < 0 || c.room() != n.cards[best].room() && c.room() < n.cards[best].room() == (a.cards == 1)) {
				best = i
			}
		}
		devices |= 1 << best
	}
	return devices
}

// holds reports whether a member that already runs on those cards can be booked. Others' memory may be its own.
func (n *node) holds(a *ask, devices uint64) bool {
	for i, c := range n.cards {
		if devices&(1<<i) != 0 && c.booked+a.share > one {
			return false
		}
	}
	for dim, need := range a.need {
		if dim != gpu && dim != spareCPU && dim != spareMemory && need > n.left[dim] {
			return false
		}
	}
	return bits.OnesCount64(devices) == a.cards && bits.Len64(devices) <= len(n.cards)
}

// each visits the domains of a tier under d, or the nodes.
func (d *domain) each(tier int, visit func(*domain)) {
	if d.node != nil || d.tier <= tier && tier > 0 {
		visit(d)
		return
	}
	for _, child := range d.children {
		child.each(tier, visit)
	}
}
