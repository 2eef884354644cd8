package slots

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"syscall"
)

var (
	errUnwanted = errors.New("no tier has room for it")
	errNoCopy   = errors.New("no copy of it can be read")
)

// add puts a new file in the fastest tier that takes it. The slower ones get theirs later.
func (s *store) add(ctx context.Context, h *header, contents func(io.Writer) error) error {
	f := newFile(h)
	s.mu.Lock()
	for _, earlier := range s.index[f.scope] {
		if f.continues(earlier.header) {
			f.demand, earlier.uses = f.and(earlier.demand), 0 // so that no later turn counts them again
		}
	}
	s.mu.Unlock()

	err := errUnwanted
	for i, t := range s.tiers {
		if failed := s.put(ctx, t, f, contents); failed == nil {
			s.owe(f, s.tiers[i+1:])
			return nil
		} else if isFromSource(failed) {
			return failed
		} else if !errors.Is(failed, errUnwanted) {
			err = failed
		}
	}
	return err
}

// put makes one copy, or waits for one that is being made.
func (s *store) put(ctx context.Context, t *tier, f *file, contents func(io.Writer) error) error {
	var isOurs bool
	var arrival chan struct{}
	s.drop(ctx, t, "evicted", func() (losers []*file) {
		if arrival = t.arriving[f]; arrival == nil && !t.has(f) {
			losers, isOurs = s.admit(t, f)
		}
		return losers
	})
	if !isOurs {
		if arrival != nil {
			awaitAll(ctx, arrival)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.has(f) {
			return nil
		}
		return errUnwanted
	}

	err := pour(func(to io.Writer) error { return writeFile(to, f.header, contents) }, func(write func(io.Writer) error) error {
		return t.shelf.put(ctx, f.key, f.size, write)
	})
	switch s.settle(ctx, t, f, err == nil); {
	case isFromSource(err):
		return err
	case errors.Is(err, syscall.ENOSPC): // the budget is more than there is, and old files would keep out new ones for good
		s.drop(ctx, t, "evicted", func() []*file { return s.surplus(t, room{-min(f.size, t.budget-t.free.bytes), 1}) })
	}
	if err != nil && s.ctx.Err() == nil {
		s.fail(t, err, &t.unwritable)
	}
	return err
}

// admit takes room for a file, and returns those that must go for it.
func (s *store) admit(t *tier, f *file) (losers []*file, admitted bool) {
	if t.unwritable || s.isOutdated(t, f) {
		return nil, false
	}
	if !t.free.holds(f.bid()) {
		if losers, admitted = s.outbid(t, t.free, f.bid()); !admitted {
			return nil, false
		}
	}
	t.free, t.arriving[f] = room{t.free.bytes - f.size, t.free.files - 1}, make(chan struct{})
	return losers, true
}

func (s *store) isOutdated(t *tier, f *file) bool {
	return s.isVoid(f.header) || slices.ContainsFunc(s.index[f.scope], func(later *file) bool { return t.has(later) && later.continues(f.header) })
}

func (s *store) outbid(t *tier, free room, newcomer bid) (losers []*file, fits bool) {
	bids, bidders := make([]bid, 0, len(t.held)), make(map[string]*file, len(t.held))
	for f := range t.held {
		bids, bidders[f.key] = append(bids, f.bid()), f
	}
	lost, fits := makeRoom(bids, free, newcomer)
	for _, b := range lost {
		losers = append(losers, bidders[b.key])
	}
	return losers, fits
}

// surplus returns the files of least worth that make up for a lack of room.
func (s *store) surplus(t *tier, free room) []*file {
	losers, _ := s.outbid(t, free, bid{worth: math.Inf(1)})
	return losers
}

// settle ends an arrival. The earlier turns of its conversation go, and so does the file itself if it was purged or overtaken meanwhile.
func (s *store) settle(ctx context.Context, t *tier, f *file, arrived bool) {
	s.drop(ctx, t, "replaced", func() []*file {
		close(t.arriving[f])
		if delete(t.arriving, f); !arrived {
			t.free = t.free.and(f.bid())
			return nil
		}
		s.metrics.written.WithLabelValues(t.name).Add(float64(f.size))
		if s.enter(t, f); s.isOutdated(t, f) {
			return []*file{f}
		}
		return slices.DeleteFunc(slices.Clone(s.index[f.scope]), func(earlier *file) bool { return !t.has(earlier) || !f.continues(earlier.header) })
	})
}

func (s *store) owe(f *file, tiers []*tier) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range tiers {
		for other := range t.owed {
			if other.copies == 0 || f.continues(other.header) {
				delete(t.owed, other)
			}
		}
		t.owed[f] = true
		signal(t.wake)
	}
}

// keepCopying brings a tier what it is owed. One that cannot keep up gets the files of most worth.
func (s *store) keepCopying(t *tier) {
	for awaitAll(s.ctx, t.wake) {
		for f := s.nextOwed(t); f != nil && s.ctx.Err() == nil; f = s.nextOwed(t) {
			ctx, cancel := context.WithTimeout(s.ctx, transferLimit)
			err := s.copy(ctx, t, f)
			cancel()
			s.mu.Lock()
			if err == nil || !t.unwritable {
				delete(t.owed, f)
			}
			s.mu.Unlock()
		}
	}
}

func (s *store) nextOwed(t *tier) (next *file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.unwritable {
		return nil
	}
	for f := range t.owed {
		if next == nil || f.bid().worth > next.bid().worth {
			next = f
		}
	}
	return next
}

// isSettled reports whether every copy has been made that can be.
func (s *store) isSettled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(s.tiers, func(t *tier) bool { return len(t.owed) > 0 && !t.unwritable })
}

func (s *store) source(f *file) *tier {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nearest(f)
}

func (s *store) copy(ctx context.Context, to *tier, f *file) error {
	from := s.source(f)
	if from == nil {
		return errNoCopy
	}
	return s.put(ctx, to, f, func(w io.Writer) error { return s.read(ctx, from, f, w) })
}

// bringNearer starts to copy a file to the fastest tier that takes it. It returns nil if none is faster.
func (s *store) bringNearer(m match) <-chan error {
	at := slices.Index(s.tiers, m.tier)
	if at <= 0 {
		return nil
	}
	return s.errand(func(ctx context.Context) (err error) {
		for _, t := range s.tiers[:at] {
			if err = s.copy(ctx, t, m.file); !errors.Is(err, errUnwanted) && !errors.Is(err, syscall.ENOSPC) {
				break
			}
		}
		return err
	})
}

// deliver has take write the engine's file somewhere, from the fastest copy that is sound. It returns that copy's tier.
func (s *store) deliver(ctx context.Context, f *file, take func(contents func(io.Writer) error) error) (*tier, error) {
	for range s.tiers {
		t := s.source(f)
		if t == nil {
			break
		}
		if err := pour(func(to io.Writer) error { return s.read(ctx, t, f, to) }, take); !isFromSource(err) || ctx.Err() != nil {
			return t, err
		}
	}
	return nil, sourceError{errNoCopy}
}
