//go:build interop

package interop

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcstatus "google.golang.org/grpc/status"
)

// testBeingThePicker plays someone else's Gateway: it calls the Service that a pool names, with TLS and no token.
func testBeingThePicker(t *testing.T, c *cluster) {
	n := c.install(t, "picker", "gateway.enabled=false", "picker.enabled=true")
	n.kubectl(t, "apply", "--filename", examplesDir+"/model.yaml", "--filename", examplesDir+"/more/other-gateway.yaml")
	n.apply(t, engines("theirs", 1, 8000), inferencePool("theirs", "theirs", pickerRef("theirs", "FailClose"), 8000))
	n.awaitPods(t, proxyPods, 1)
	n.awaitPods(t, "app=theirs", 1)
	pods := n.awaitPods(t, "app=chat", 2)

	conn, err := grpc.NewClient("passthrough:///"+n.clusterIP(t, "headway-picker")+":9002", grpc.WithContextDialer(c.dialService),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})))
	must(t, err)
	defer func() { _ = conn.Close() }()
	awaitPick := func(want ...string) {
		t.Helper()
		eventually(t, func() error {
			got, err := askForDestinations(t.Context(), conn)
			slices.Sort(got)
			return wanting(slices.Equal(got, slices.Sorted(slices.Values(want))), "the picker gave %q, want %q: %v", got, want, err)
		})
	}
	awaitPick(addresses(pods, 8000)...)
	pods[0].failing.Store(true)
	awaitPick(pods[1].address("8000"))
	pods[1].failing.Store(true)
	awaitPick("ServiceUnavailable")

	xds, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(t.Context())
	must(t, err)
	_ = xds.Send(&discoveryv3.DiscoveryRequest{Node: &corev3.Node{Id: "guest"}, TypeUrl: "type.googleapis.com/envoy.config.cluster.v3.Cluster"}) // Recv has the error.
	if _, err := xds.Recv(); grpcstatus.Code(err) != codes.Unauthenticated {
		t.Errorf("xDS without a token got %v, want Unauthenticated", err)
	}
}

// askForDestinations returns the addresses that a picker names for a chat, or the status with which it refuses.
func askForDestinations(ctx context.Context, conn *grpc.ClientConn) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	stream, err := extprocv3.NewExternalProcessorClient(conn).Process(ctx)
	if err != nil {
		return nil, err
	}
	headers := &corev3.HeaderMap{}
	for _, pair := range [][2]string{{":method", "POST"}, {":path", chatPath}, {":authority", "chat.example"}, {"content-type", "application/json"}} {
		headers.Headers = append(headers.Headers, &corev3.HeaderValue{Key: pair[0], RawValue: []byte(pair[1])})
	}
	for _, request := range []*extprocv3.ProcessingRequest{
		{Request: &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: &extprocv3.HttpHeaders{Headers: headers}}},
		{Request: &extprocv3.ProcessingRequest_RequestBody{RequestBody: &extprocv3.HttpBody{Body: []byte(call{}.body()), EndOfStream: true}}},
	} {
		_ = stream.Send(request) // Recv has the error.
	}
	reply, err := stream.Recv()
	if refusal := reply.GetImmediateResponse(); refusal != nil {
		return []string{fmt.Sprint(refusal.GetStatus().GetCode())}, nil
	}
	chosen := reply.GetDynamicMetadata().GetFields()["envoy.lb"].GetStructValue().GetFields()["x-gateway-destination-endpoint"]
	return strings.Split(chosen.GetStringValue(), ","), err
}
