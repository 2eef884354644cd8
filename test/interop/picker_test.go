//go:build interop

package interop

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	pickerReplicas, pickerRate = 100, 100
	pickerPromptBytes          = 100_000 * bytesPerToken
	pickerWindow               = 10 * time.Second
	// Each lane gives its streams a token in turn, so a stream gets one every lanes milliseconds.
	lanes = 20
)

// TestPickerCost has a real Envoy carry short answers. Long ones would take it several cores, so for those
// this process stands in for it.
func TestPickerCost(t *testing.T) {
	bed := newTestbed(t)
	m := startManaged(t, managedSetup{rest: poolOf(startMocks(t, pickerReplicas).engines...)})
	picker := bed.place(t, m.gateway.server)
	table := newTable("%d replicas, prompts of %d KB\trequests/s\ttokens/s\tcores\tMiB", pickerReplicas, pickerPromptBytes/1000)
	var requests, tokens atomic.Int64
	measure := func(name string, warmUp time.Duration) {
		time.Sleep(warmUp)
		requests.Store(0)
		tokens.Store(0)
		s := picker.measure(t, func() int { time.Sleep(pickerWindow); return 1 })
		perSecond := func(n float64) float64 { return n / s.wall.Seconds() }
		table.row("%s\t%.1f\t%.0f\t%.3f\t%.0f", name, perSecond(float64(requests.Load())), perSecond(float64(tokens.Load())),
			perSecond(s.cpu.Seconds()), picker.residentBytes(t)/megabyte)
	}
	measure("idle", 3*time.Second)

	stop := arrive(false, func(body []byte) {
		response, err := httpClient.Post(m.url()+chatPath, "application/json", bytes.NewReader(body))
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			t.Errorf("got %v, %v", response, err)
		}
		requests.Add(1)
	})
	measure("real Envoy, not streamed", 3*time.Second)
	stop()

	conn, err := grpc.NewClient(m.pickerAddr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer func() { _ = conn.Close() }()
	for _, length := range []int{100, 1000} {
		s := startStandIn(t, length, &tokens)
		stop = arrive(true, func(body []byte) {
			if err := s.carry(conn, body); err != nil {
				t.Error(err)
			}
			requests.Add(1)
		})
		measure(fmt.Sprintf("stand-in, streams of %d tokens", length), time.Duration(length*lanes)*time.Millisecond+3*time.Second)
		stop()
		s.stop()
	}
	table.print()
}

// arrive sends at pickerRate, whether or not earlier requests have ended.
func arrive(stream bool, send func(body []byte)) (stop func()) {
	var stopped atomic.Bool
	var senders sync.WaitGroup
	chat := newChatter(pickerPromptBytes, 4, stream)
	senders.Go(func() {
		for due := time.Now(); !stopped.Load(); due = due.Add(time.Second / pickerRate) {
			time.Sleep(time.Until(due))
			_, body, _ := bytes.Cut(chat.next(), []byte("\r\n\r\n"))
			body = bytes.Clone(body)
			senders.Go(func() { send(body) })
		}
	})
	return func() {
		stopped.Store(true)
		senders.Wait()
	}
}

// A standIn sends the picker what an Envoy in duplex mode would, with one message for each token.
type standIn struct {
	t       *testing.T
	joining chan *paced
	stop    func()
}

type paced struct {
	extprocv3.ExternalProcessor_ProcessClient
	sent int
	done chan struct{}
}

func startStandIn(t *testing.T, length int, tokens *atomic.Int64) *standIn {
	var stopped atomic.Bool
	var running sync.WaitGroup
	s := &standIn{t: t, joining: make(chan *paced), stop: func() { stopped.Store(true); running.Wait() }}
	token := replyPiece(tokenEvent, false)
	for lane := range lanes {
		running.Go(func() {
			var streams []*paced
			for due := time.Now().Add(time.Duration(lane) * time.Millisecond); !stopped.Load(); due = due.Add(lanes * time.Millisecond) {
				time.Sleep(time.Until(due))
				select {
				case p := <-s.joining:
					streams = append(streams, p)
				default:
				}
				for _, p := range streams {
					if p.sent > 0 {
						_ = p.RecvMsg(new(emptypb.Empty)) // a failure shows at the stream's end
					}
					_ = p.Send(token)
					p.sent++
				}
				if tokens.Add(int64(len(streams))); len(streams) > 0 && streams[0].sent == length {
					close(streams[0].done)
					streams = streams[1:]
				}
			}
		})
	}
	return s
}

func (s *standIn) carry(conn *grpc.ClientConn, body []byte) error {
	stream, err := extprocv3.NewExternalProcessorClient(conn).Process(s.t.Context())
	if err != nil {
		return err
	}
	// Each of these is answered in full before the next is sent.
	exchange := func(messages ...*extprocv3.ProcessingRequest) error {
		for _, message := range messages {
			_ = stream.Send(message) // Recv has the error.
		}
		for {
			reply, err := stream.Recv()
			piece := cmp.Or(reply.GetRequestBody(), reply.GetResponseBody()).GetResponse().GetBodyMutation().GetStreamedResponse()
			if err != nil || reply.GetImmediateResponse() != nil {
				return fmt.Errorf("the picker gave %v: %w", reply, err)
			} else if reply.GetResponseHeaders() != nil || piece.GetEndOfStream() {
				return nil
			}
		}
	}
	request := []*extprocv3.ProcessingRequest{{Request: &extprocv3.ProcessingRequest_RequestHeaders{
		RequestHeaders: headersOf(":method", "POST", ":path", chatPath, "content-length", fmt.Sprint(len(body))),
	}}}
	for ; len(body) > 0; body = body[min(len(body), 64*kilobyte):] {
		piece := &extprocv3.HttpBody{Body: body[:min(len(body), 64*kilobyte)], EndOfStream: len(body) <= 64*kilobyte}
		request = append(request, &extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_RequestBody{RequestBody: piece}})
	}
	head := &extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_ResponseHeaders{ResponseHeaders: headersOf(":status", "200", "content-type", "text/event-stream")}}
	if err := cmp.Or(exchange(request...), exchange(head)); err != nil {
		return err
	}
	p := &paced{ExternalProcessor_ProcessClient: stream, done: make(chan struct{})}
	s.joining <- p
	<-p.done
	err = exchange(replyPiece(fmt.Sprintf(mockEvent, "", fmt.Sprintf(","+mockUsage, 100_000, p.sent, 100_000+p.sent))+endOfStream, true))
	_, _ = stream.Recv() // It frees the stream.
	return err
}

func replyPiece(data string, last bool) *extprocv3.ProcessingRequest {
	return &extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_ResponseBody{ResponseBody: &extprocv3.HttpBody{Body: []byte(data), EndOfStream: last}}}
}

func headersOf(pairs ...string) *extprocv3.HttpHeaders {
	headers := new(corev3.HeaderMap)
	for i := 0; i < len(pairs); i += 2 {
		headers.Headers = append(headers.Headers, &corev3.HeaderValue{Key: pairs[i], RawValue: []byte(pairs[i+1])})
	}
	return &extprocv3.HttpHeaders{Headers: headers}
}
