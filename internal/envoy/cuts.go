package envoy

import (
	accesslog "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"

	"github.com/headway-gateway/headway/internal/envoy/xds"
)

// cuts hears from our Envoys of answers that a replica broke off. To the picker that looks like a client's leaving.
type cuts struct {
	accesslog.UnimplementedAccessLogServiceServer
	blame func(replica string)
	ended <-chan struct{}
}

func (c cuts) StreamAccessLogs(call accesslog.AccessLogService_StreamAccessLogsServer) error {
	failed := make(chan error, 1)
	go func() {
		for {
			message, err := call.Recv()
			if err != nil {
				failed <- err
				return
			}
			for _, entry := range message.GetHttpLogs().GetLogEntry() {
				c.blame(entry.GetResponse().GetResponseHeaders()[xds.ReplicaHeader])
			}
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-c.ended:
		return nil
	}
}
