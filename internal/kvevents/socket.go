package kvevents

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
)

const (
	connectTimeout = 5 * time.Second
	// maxMessageBytes holds the tokens of a prompt of two million.
	maxMessageBytes = 16 << 20
	maxFrames       = 8
	greetingBytes   = 64
)

var errTooLarge = fmt.Errorf("a message has over %d bytes or %d frames", maxMessageBytes, maxFrames)

// A socket is one ZeroMQ connection. The library's own sockets reconnect without saying so, and a
// reconnection is how an engine's restart shows.
type socket struct {
	*zmq4.Conn
	raw     net.Conn
	unwatch func() bool
}

// dial returns a socket that ctx also closes.
func dial(ctx context.Context, address string, kind zmq4.SocketType) (*socket, error) {
	network, place := "tcp", strings.TrimPrefix(address, "tcp://")
	if path, ok := strings.CutPrefix(address, "ipc://"); ok {
		network, place = "unix", path
	}
	raw, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, place)
	if err != nil {
		return nil, err
	}
	s := &socket{raw: raw, unwatch: context.AfterFunc(ctx, func() { _ = raw.Close() })}
	s.patience(connectTimeout)
	if err := s.greet(kind); err != nil {
		s.close()
		return nil, fmt.Errorf("%s is not the ZeroMQ socket that was expected: %w", address, err)
	}
	s.patience(0)
	return s, nil
}

func (s *socket) greet(kind zmq4.SocketType) (err error) {
	defer catch(&err)
	guarded := &sizeGuard{Conn: s.raw, buffered: bufio.NewReader(s.raw), unchecked: greetingBytes}
	s.Conn, err = zmq4.Open(guarded, null.Security(), kind, nil, false, nil)
	return err
}

// receive returns the frames of the next message.
func (s *socket) receive() (frames [][]byte, err error) {
	defer catch(&err)
	for {
		if message, err := s.RecvMsg(); err != nil || message.Type != zmq4.CmdMsg {
			return message.Frames, err
		}
	}
}

// catch is for the library, which reads past the end of a malformed command.
func catch(err *error) {
	if recover() != nil {
		*err = errors.New("it sent a malformed command")
	}
}

// patience bounds what follows, or lifts the bound if it is zero.
func (s *socket) patience(limit time.Duration) {
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	_ = s.raw.SetDeadline(deadline) // the next read shows a closed connection
}

func (s *socket) close() {
	s.unwatch()
	_ = s.raw.Close()
}

// A sizeGuard reads each frame's header before the library does, which would allocate whatever it claims.
type sizeGuard struct {
	net.Conn
	buffered *bufio.Reader
	// unchecked is how much is left before the next header. The others count the message so far.
	unchecked, bytes, frames int
}

func (g *sizeGuard) Read(p []byte) (int, error) {
	if g.unchecked == 0 {
		if err := g.checkHeader(); err != nil {
			return 0, err
		}
	}
	n, err := g.buffered.Read(p[:min(len(p), g.unchecked)])
	g.unchecked -= n
	return n, err
}

func (g *sizeGuard) checkHeader() error {
	const moreFlag, longFlag = 1, 2
	header, err := g.buffered.Peek(2)
	if err != nil {
		return err
	}
	size := uint64(header[1])
	if header[0]&longFlag != 0 {
		if header, err = g.buffered.Peek(9); err != nil {
			return err
		}
		size = binary.BigEndian.Uint64(header[1:])
	}
	if size > uint64(maxMessageBytes-g.bytes) || g.frames == maxFrames {
		return errTooLarge
	}
	g.unchecked, g.bytes, g.frames = len(header)+int(size), g.bytes+int(size), g.frames+1
	if header[0]&moreFlag == 0 {
		g.bytes, g.frames = 0, 0
	}
	return nil
}

// forRank returns where a data-parallel rank publishes. Engines can do that over TCP only.
func forRank(address string, rank int) string {
	place, isTCP := strings.CutPrefix(address, "tcp://")
	host, port, _ := net.SplitHostPort(place)
	number, err := strconv.Atoi(port)
	if !isTCP || err != nil {
		return address
	}
	return "tcp://" + net.JoinHostPort(host, strconv.Itoa(number+rank))
}
