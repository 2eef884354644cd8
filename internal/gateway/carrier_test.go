package gateway_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filter "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extproc "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/structpb"
)

const destinationHeader = "x-gateway-destination-endpoint"

func withEnvoy(s *setup) { s.Envoy.Listen = "127.0.0.1:0" }

func (g *running) dialEnvoyPort(options ...grpc.DialOption) *grpc.ClientConn {
	options = append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, options...)
	conn, err := grpc.NewClient(g.EnvoyAddr, options...)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// A carrier is someone else's proxy, written from the protocol: it asks the picker, and then moves the bytes itself.
type carrier struct {
	picker extproc.ExternalProcessorClient
	// modes is nil for the protocol's own, and subset for no hint.
	modes    *extproc.ProtocolConfiguration
	subset   []any
	token    string
	trailers bool
}

var bufferedModes = &extproc.ProtocolConfiguration{RequestBodyMode: filter.ProcessingMode_BUFFERED, ResponseBodyMode: filter.ProcessingMode_STREAMED}

// behind sends the gateway's test traffic through the carrier.
func (g *running) behind(c carrier, options ...grpc.DialOption) *running {
	c.picker = extproc.NewExternalProcessorClient(g.dialEnvoyPort(options...))
	g.client = &http.Client{Transport: c}
	return g
}

func eachCarrier(t *testing.T, test func(t *testing.T, start func(*setup) *running)) {
	t.Parallel()
	for name, c := range map[string]carrier{"duplex": {}, "trailers": {trailers: true}, "buffered": {modes: bufferedModes}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(s *setup) *running { return s.with(withEnvoy).start(t).behind(c) })
		})
	}
}

// An immediate is the picker's own reply.
type immediate struct{ *extproc.ImmediateResponse }

func (i immediate) Error() string { return i.GetStatus().String() }

type carriage struct {
	carrier
	stream extproc.ExternalProcessor_ProcessClient
}

func (c carrier) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(request.Context(), "authorization", c.token))
	stream, err := c.picker.Process(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	response, err := carriage{c, stream}.carry(request.Clone(ctx), cancel)
	if err != nil {
		cancel()
	}
	if own, ok := errors.AsType[immediate](err); ok {
		header := mutate(http.Header{}, own.GetHeaders())
		return &http.Response{StatusCode: int(own.GetStatus().GetCode()), Header: header, Body: io.NopCloser(bytes.NewReader(own.GetBody()))}, nil
	}
	return response, err
}

func (c carriage) send(message *extproc.ProcessingRequest) { _ = c.stream.Send(message) } // a failure shows in receive

func (c carriage) receive() (*extproc.ProcessingResponse, error) {
	message, err := c.stream.Recv()
	if own := message.GetImmediateResponse(); own != nil {
		return nil, immediate{own}
	} else if errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	}
	return message, err
}

func (c carriage) carry(request *http.Request, done func()) (*http.Response, error) {
	decision, body, err := c.ask(request)
	if err != nil {
		return nil, err
	}
	mutate(request.Header, cmp.Or(decision.GetRequestHeaders().GetResponse(), decision.GetRequestBody().GetResponse()).GetHeaderMutation())
	addresses := decision.GetDynamicMetadata().GetFields()["envoy.lb"].GetStructValue().GetFields()[destinationHeader].GetStringValue()
	if got := request.Header.Values(destinationHeader); !slices.Equal(got, []string{addresses}) {
		return nil, fmt.Errorf("the header says %q, and the metadata %q", got, addresses)
	} else if length := request.Header.Get("Content-Length"); length != strconv.Itoa(len(body)) {
		return nil, fmt.Errorf("the body has %d bytes, and its length is given as %s", len(body), length)
	}
	if path := request.Header.Get(":path"); path != "" {
		request.URL.Path = path
		request.Header.Del(":path")
	}
	var response *http.Response
	for _, request.URL.Host = range strings.Split(addresses, ",") {
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		if response, err = (&http.Transport{DisableKeepAlives: true}).RoundTrip(request); err == nil {
			return c.relay(response, request.URL.Host, done)
		}
	}
	return nil, err
}

func (c carriage) ask(request *http.Request) (decision *extproc.ProcessingResponse, body []byte, err error) {
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
	}
	request.Header.Set("Content-Length", strconv.Itoa(len(body)))
	head := headOf(request.Header, ":method", request.Method, ":path", request.URL.RequestURI(), ":authority", request.Host)
	head.EndOfStream = len(body) == 0
	first := &extproc.ProcessingRequest{Request: &extproc.ProcessingRequest_RequestHeaders{RequestHeaders: head}, ProtocolConfig: c.modes}
	if c.subset != nil {
		first.MetadataContext = metadataWith("envoy.lb.subset_hint", destinationHeader+"-subset", c.subset)
	}
	c.send(first)
	piece := func(data []byte, last bool) {
		c.send(&extproc.ProcessingRequest{Request: &extproc.ProcessingRequest_RequestBody{RequestBody: &extproc.HttpBody{Body: data, EndOfStream: last}}})
	}
	if c.modes != nil || len(body) == 0 {
		if decision, err = c.receive(); err != nil || len(body) == 0 {
			return decision, nil, err
		}
		piece(body, true)
		decision, err = c.receive()
		return decision, replaced(body, decision.GetRequestBody()), err
	}

	piece(body[:len(body)/2], false)
	if piece(body[len(body)/2:], !c.trailers); c.trailers {
		c.send(&extproc.ProcessingRequest{Request: &extproc.ProcessingRequest_RequestTrailers{RequestTrailers: new(extproc.HttpTrailers)}})
	}
	var returned bytes.Buffer
	if decision, err = c.receive(); err == nil {
		err = c.takeBack(&returned)
	}
	return decision, returned.Bytes(), err
}

// takeBack gathers a body in duplex mode.
func (c carriage) takeBack(out io.Writer) error {
	for {
		message, err := c.receive()
		if err != nil {
			return err
		}
		piece := cmp.Or(message.GetRequestBody(), message.GetResponseBody()).GetResponse().GetBodyMutation().GetStreamedResponse()
		if len(piece.GetBody()) > 62000 {
			return fmt.Errorf("a piece has %d bytes", len(piece.GetBody()))
		}
		if _, err := out.Write(piece.GetBody()); err != nil || piece.GetEndOfStream() || message.GetRequestTrailers() != nil || message.GetResponseTrailers() != nil {
			return err
		}
	}
}

func (c carriage) relay(response *http.Response, served string, done func()) (*http.Response, error) {
	c.send(&extproc.ProcessingRequest{
		Request:         &extproc.ProcessingRequest_ResponseHeaders{ResponseHeaders: headOf(response.Header, ":status", strconv.Itoa(response.StatusCode))},
		MetadataContext: metadataWith("envoy.lb", destinationHeader+"-served", served),
	})
	message, err := c.receive()
	if err != nil {
		return nil, err
	}
	mutate(response.Header, message.GetResponseHeaders().GetResponse().GetHeaderMutation())
	from := response.Body
	reader, writer := io.Pipe()
	response.Body = reader
	end := func(err error) {
		_ = writer.CloseWithError(err)
		done()
	}
	if c.modes == nil {
		go func() { end(c.takeBack(writer)) }()
	}
	go func() {
		if err := c.pump(from, writer); err != nil || c.modes != nil {
			end(err)
		}
	}()
	return response, nil
}

func (c carriage) pump(from io.Reader, to io.Writer) error {
	for last := false; !last; {
		data := make([]byte, 100) // so that events are cut in two
		n, err := from.Read(data)
		if last = errors.Is(err, io.EOF); err != nil && !last {
			return err
		}
		c.send(&extproc.ProcessingRequest{Request: &extproc.ProcessingRequest_ResponseBody{ResponseBody: &extproc.HttpBody{Body: data[:n], EndOfStream: last && !c.trailers}}})
		if c.modes != nil {
			message, err := c.receive()
			if err != nil {
				return err
			}
			_, _ = to.Write(replaced(data[:n], message.GetResponseBody()))
		}
	}
	if c.trailers {
		c.send(&extproc.ProcessingRequest{Request: &extproc.ProcessingRequest_ResponseTrailers{ResponseTrailers: new(extproc.HttpTrailers)}})
	}
	return nil
}

func replaced(body []byte, answer *extproc.BodyResponse) []byte {
	if change := answer.GetResponse().GetBodyMutation(); change != nil {
		return change.GetBody()
	}
	return body
}

func headOf(header http.Header, pseudo ...string) *extproc.HttpHeaders {
	headers := new(core.HeaderMap)
	for pair := range slices.Chunk(pseudo, 2) {
		headers.Headers = append(headers.Headers, &core.HeaderValue{Key: pair[0], RawValue: []byte(pair[1])})
	}
	for name := range header {
		headers.Headers = append(headers.Headers, &core.HeaderValue{Key: strings.ToLower(name), RawValue: []byte(header.Get(name))})
	}
	return &extproc.HttpHeaders{Headers: headers}
}

func mutate(header http.Header, mutation *extproc.HeaderMutation) http.Header {
	for _, name := range mutation.GetRemoveHeaders() {
		header.Del(name)
	}
	for _, option := range mutation.GetSetHeaders() {
		header.Set(option.GetHeader().GetKey(), string(option.GetHeader().GetRawValue()))
	}
	return header
}

func metadataWith(namespace, key string, value any) *core.Metadata {
	fields, _ := structpb.NewStruct(map[string]any{key: value})
	return &core.Metadata{FilterMetadata: map[string]*structpb.Struct{namespace: fields}}
}
