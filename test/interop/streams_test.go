//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// streams are open answers from mocks, through a proxy.
type streams struct {
	proxy   *server
	pace    *pace
	events  atomic.Int64
	readers errgroup.Group
}

// openStreams returns when each has had its first token. They then idle, and may stay open for length.
func openStreams(t *testing.T, proxy *server, mocks *mockFleet, template chatter, count int, length time.Duration) *streams {
	const atOnce = 32
	s := &streams{proxy: proxy, pace: &pace{flowing: make(chan struct{}), ended: make(chan struct{})}}
	mocks.pace.Store(s.pace)
	var openers errgroup.Group
	for first := range atOnce {
		openers.Go(func() (err error) {
			chats := template.clone()
			for i := first; i < count && err == nil; i += atOnce {
				err = s.open(chats.next(), length+2*settleLimit)
			}
			return err
		})
	}
	if err := openers.Wait(); err != nil {
		close(s.pace.ended)
		t.Fatalf("opening streams through %s: %v", proxy.name, err)
	}
	return s
}

func (s *streams) open(request []byte, limit time.Duration) error {
	c, err := dial(s.proxy, limit)
	if err != nil {
		return err
	}
	events, err := c.firstToken(request)
	if err != nil {
		return errors.Join(err, c.Close())
	}
	s.readers.Go(func() error { return errors.Join(s.count(events), c.Close()) })
	return nil
}

func (c client) firstToken(request []byte) (*bufio.Reader, error) {
	if _, err := c.Write(request); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return nil, err
	}
	events := bufio.NewReaderSize(response.Body, kilobyte)
	if line, err := events.ReadSlice('\n'); err != nil || string(line)+"\n" != tokenEvent {
		return nil, errors.Join(fmt.Errorf("%s: got %q in place of a token", response.Status, line), err)
	}
	return events, nil
}

func (s *streams) count(events *bufio.Reader) error {
	for done := false; ; {
		line, err := events.ReadSlice('\n')
		switch {
		case errors.Is(err, io.EOF) && done:
			return nil
		case err != nil:
			return fmt.Errorf("a stream was cut: %w", err)
		case bytes.HasPrefix(line, []byte("data:")):
			s.events.Add(1)
			done = string(line) == endOfStream[:len(endOfStream)-1]
		}
	}
}

func (s *streams) flow(gap time.Duration) {
	s.pace.gap = gap
	close(s.pace.flowing)
}

// end has the mocks finish every stream, and checks that each end arrives.
func (s *streams) end(t *testing.T) {
	close(s.pace.ended)
	if err := s.readers.Wait(); err != nil {
		t.Fatalf("%s: %v", s.proxy.name, err)
	}
}
