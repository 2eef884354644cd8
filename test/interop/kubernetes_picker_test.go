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
	n := c.install(t, "picker", "gateway.enabled=false", "picker.enabled=true", "config.policy=round-robin")
	n.kubectl(t, "apply", "--filename", examplesDir+"/model.yaml", "--filename", examplesDir+"/more/other-gateway.yaml")
	n.apply(t, engines("theirs", 1, 8000), inferencePool("theirs", "theirs", pickerRef("theirs", "FailClose"), 8000))
	proxy, theirs, pods := n.awaitPods(t, proxyPods, 1)[0], n.awaitPods(t, "app=theirs", 1)[0], n.awaitPods(t, "app=chat", 2)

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
	must(t, pods[0].report(false))
	awaitPick(pods[1].address("8000"))
	must(t, pods[1].report(false))
	awaitPick("ServiceUnavailable")
	for _, p := range pods {
		must(t, p.report(true))
	}

	xds, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(t.Context())
	must(t, err)
	_ = xds.Send(&discoveryv3.DiscoveryRequest{Node: &corev3.Node{Id: "guest"}, TypeUrl: "type.googleapis.com/envoy.config.cluster.v3.Cluster"}) // Recv has the error.
	if _, err := xds.Recv(); grpcstatus.Code(err) != codes.Unauthenticated {
		t.Errorf("xDS without a token got %v, want Unauthenticated", err)
	}

	t.Run("behind a real Envoy that takes one address", func(t *testing.T) {
		n.helm(t, "picker.fallbacks=0", aliceAlone)
		n.apply(t, manifest(t, "testdata/kube-envoy.yaml", "PICKER", proxy.ip))
		front := c.entrance(n.clusterIP(t, "their-envoy"), 80)
		front.await(t, call{header: noKey}, "401")
		front.awaitResults(t, call{}, byAddress, addresses(pods, 8000)...)
		front.await(t, call{header: []string{"X-Gateway-Destination-Endpoint", theirs.address("8000")}}, "chat")
		front.await(t, call{path: "/v1/load_lora_adapter"}, "404")
		serving, finish := front.holdStream(t, call{}, pods)
		n.kubectl(t, "delete", "pod", serving.Name, "--wait=false")
		eventually(t, func() error { return wanting(serving.deleted.Err() != nil, "%s is not terminating", serving.Name) })
		front.awaitResults(t, call{}, byAddress, addresses(n.awaitPods(t, "app=chat", 2), 8000)...)
		finish()
	})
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
