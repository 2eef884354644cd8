// Kedaclient calls an external scaler as KEDA does, through KEDA's own generated code, which the test lays over
// the folder externalscaler. It prints a line for each change of activity, and ends after the third.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/headway-gateway/headway/test/interop/testdata/kedaclient/externalscaler"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	client := pb.NewExternalScalerClient(must(grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())))
	ref := &pb.ScaledObjectRef{Name: "any", Namespace: "any", ScalerMetadata: map[string]string{"pool": os.Args[2]}}
	_, refusal := client.IsActive(ctx, ref)
	ref.ScalerMetadata["tokenFromEnv"] = os.Args[3]
	_, absent := must(client.StreamMetricSpec(ctx, ref)).Recv()
	spec := must(client.GetMetricSpec(ctx, ref)).MetricSpecs[0]
	fmt.Println(status.Code(refusal), status.Code(absent), spec.TargetSizeFloat)

	changes := must(client.StreamIsActive(ctx, ref))
	for range 3 {
		pushed := must(changes.Recv()).Result
		value := must(client.GetMetrics(ctx, &pb.GetMetricsRequest{ScaledObjectRef: ref, MetricName: spec.MetricName})).MetricValues[0]
		fmt.Println(pushed, must(client.IsActive(ctx, ref)).Result, value.MetricValueFloat)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
