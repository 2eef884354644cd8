package kvevents

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/zeebo/xxh3"
)

const (
	firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second
	// replayPatience is for each answer. An engine looks for requests ten times a second.
	replayPatience  = 2 * time.Second
	maxReplayRounds = 32
	endOfReplay     = math.MaxUint64
)

// A sink takes one rank's batches in order, each once.
type sink interface {
	// connected says how the connection is. The problem may be one of replay alone.
	connected(up bool, problem error)
	batch(payload []byte, replayed bool)
	// lost says that the batches so far no longer tell what the rank holds.
	lost(why Outcome)
}

// A stream follows one rank's publisher.
type stream struct {
	sink
	events, replay string
	// next is the sequence number that is due, and last the hash of the batch before it. It is zero at first.
	next, last uint64
}

type message struct {
	sequence uint64
	payload  []byte
}

func (s *stream) run(ctx context.Context) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := s.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if s.connected(false, err); time.Since(began) > connectTimeout+longestPause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// follow lasts for one connection. It subscribes before it replays, so that nothing falls between the two.
func (s *stream) follow(ctx context.Context) error {
	live, err := dial(ctx, s.events, zmq4.Sub)
	if err != nil {
		return err
	}
	defer live.close()
	const subscribeToAll = "\x01"
	if err := live.SendMsg(zmq4.NewMsgString(subscribeToAll)); err != nil {
		return err
	}
	// Live batches below this number are those that a replay has brought already.
	replayedTo := s.catchUp(ctx)
	for {
		m, err := receive(live)
		if err != nil {
			return err
		}
		if m.sequence < replayedTo {
			continue
		}
		if replayedTo = 0; m.sequence < s.next {
			s.startOver(Restart)
		}
		if m.sequence > s.next {
			replayedTo = s.catchUp(ctx)
		}
		if m.sequence >= s.next {
			s.take(m, false)
		}
	}
}

// take accepts a jump, when nothing can fill it any more.
func (s *stream) take(m message, replayed bool) {
	if m.sequence > s.next && s.next > 0 {
		s.lost(Gap)
	}
	s.next, s.last = m.sequence+1, xxh3.Hash(m.payload)
	s.batch(m.payload, replayed)
}

func (s *stream) startOver(why Outcome) {
	s.next = 0
	s.lost(why)
}

// catchUp takes all that the engine can replay, and returns the number after that, or zero if it could not.
func (s *stream) catchUp(ctx context.Context) (replayedTo uint64) {
	var err error
	for round := 0; s.replay != "" && round < maxReplayRounds; round++ {
		before := s.next
		if err = s.askAgain(ctx); err != nil {
			err = fmt.Errorf("replay failed: %w", err)
		}
		if err == nil || s.next != before {
			replayedTo = s.next
		}
		if err == nil || s.next == before {
			break
		}
	}
	s.connected(true, err)
	return replayedTo
}

// askAgain starts at the last batch that was taken: if the engine has another under that number, or none so
// late, it has restarted. An engine drops answers that are not read at once, so one round may not bring all.
func (s *stream) askAgain(ctx context.Context) error {
	replay, err := dial(ctx, s.replay, zmq4.Dealer)
	if err != nil {
		return err
	}
	defer replay.close()
	replay.patience(replayPatience)
	if err := replay.SendMsg(zmq4.NewMsgFrom(nil, binary.BigEndian.AppendUint64(nil, max(s.next, 1)-1))); err != nil {
		return err
	}
	for first := true; ; first = false {
		replay.patience(replayPatience)
		m, err := receive(replay)
		switch {
		case err != nil:
			return err
		case first && s.next > 0 && (m.sequence == endOfReplay || m.sequence == s.next-1 && xxh3.Hash(m.payload) != s.last):
			s.startOver(Restart)
			return errors.New("the engine has restarted")
		case m.sequence == endOfReplay:
			return nil
		case m.sequence > s.next && !first:
			return errors.New("the engine dropped some answers")
		case m.sequence >= s.next:
			s.take(m, true)
		}
	}
}

// receive reads the last two frames. Those before them, a delimiter and a topic, differ by socket and version.
func receive(from *socket) (message, error) {
	frames, err := from.receive()
	if err != nil {
		return message{}, err
	}
	n := len(frames)
	if n < 2 || len(frames[n-2]) != 8 {
		return message{}, errors.New("a message has no sequence number, so these are not KV events")
	}
	return message{binary.BigEndian.Uint64(frames[n-2]), frames[n-1]}, nil
}
