//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/errgroup"
)

// warmUp lets a proxy fill its pool of connections before a turn is measured.
const warmUp = 200 * time.Millisecond

// A load runs for one turn, and checks every answer.
type load struct {
	name, unit string
	run        func(t *testing.T, proxy *server, mocks *mockFleet, length time.Duration) sample
}

func (l load) String() string { return l.name }

type client struct {
	net.Conn
	reader *bufio.Reader
}

func dial(proxy *server, limit time.Duration) (client, error) {
	conn, err := net.DialTimeout("tcp", proxy.addr, settleLimit)
	if err != nil {
		return client{}, err
	}
	return client{conn, bufio.NewReader(conn)}, conn.SetDeadline(time.Now().Add(limit))
}

// requestLoad keeps one request in flight on each connection.
func requestLoad(name string, size, connections, turnsEach int) load {
	template := newChatter(size, turnsEach, false)
	return load{name, "request", func(t *testing.T, proxy *server, _ *mockFleet, length time.Duration) sample {
		clients, chatters := make([]client, connections), make([]*chatter, connections)
		for i := range clients {
			c, err := dial(proxy, length+settleLimit)
			must(t, err)
			defer func() { _ = c.Close() }()
			clients[i], chatters[i] = c, template.clone()
		}
		sendFor := func(length time.Duration) int {
			var sent atomic.Int64
			var senders errgroup.Group
			until := time.Now().Add(length)
			for i, c := range clients {
				senders.Go(func() (err error) {
					for ; err == nil && time.Now().Before(until); sent.Add(1) {
						err = c.ask(chatters[i].next())
					}
					return err
				})
			}
			if err := senders.Wait(); err != nil {
				t.Fatalf("%s, %s: %v", proxy.name, name, err)
			}
			return int(sent.Load())
		}
		sendFor(warmUp)
		return proxy.measure(t, func() int { return sendFor(length) })
	}}
}

func (c client) ask(request []byte) error {
	if _, err := c.Write(request); err != nil {
		return err
	}
	response := fasthttp.AcquireResponse()
	defer fasthttp.ReleaseResponse(response)
	if err := response.Read(c.reader); err != nil {
		return err
	}
	if response.StatusCode() != http.StatusOK || !bytes.Contains(response.Body(), []byte(`"total_tokens"`)) {
		return fmt.Errorf("status %d: %.300q", response.StatusCode(), response.Body())
	}
	return nil
}

// streamLoad measures only while all of its streams are flowing.
func streamLoad(name string, count, chunksPerSecond int) load {
	template := newChatter(kilobyte, turnsPerConversation, true)
	return load{name, "chunk", func(t *testing.T, proxy *server, mocks *mockFleet, length time.Duration) sample {
		s := openStreams(t, proxy, mocks, template, count, length)
		defer s.end(t)
		s.flow(time.Second / time.Duration(chunksPerSecond))
		time.Sleep(warmUp)
		return proxy.measure(t, func() int {
			before := s.events.Load()
			time.Sleep(length)
			return int(s.events.Load() - before)
		})
	}}
}
