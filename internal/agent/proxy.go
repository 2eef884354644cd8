//go:build linux

package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"
)

func proxyEnv(proxy net.Addr) map[string]string {
	url := "http://" + proxy.String()
	env := map[string]string{}
	for name, value := range map[string]string{"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "localhost,127.0.0.1,::1"} {
		env[name], env[strings.ToLower(name)] = value, value
	}
	return env
}

// serveProxy reads nothing of what it passes on. The gateway alone decides what may be reached.
func serveProxy(listener net.Listener, wayOut Dialer) {
	const most = 128
	slots := make(chan struct{}, most)
	for {
		slots <- struct{}{}
		inside, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		go func() {
			defer func() { <-slots }()
			if err != nil { // out of descriptors
				time.Sleep(time.Second)
				return
			}
			splice(inside, wayOut)
		}()
	}
}

func splice(inside net.Conn, wayOut Dialer) {
	defer func() { _ = inside.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	outside, err := wayOut(ctx)
	cancel()
	if err != nil {
		return
	}
	defer func() { _ = outside.Close() }()
	go func() {
		_, err := io.Copy(outside, inside)
		if half, ok := outside.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite()
		} else {
			_ = outside.Close()
		}
	}()
	_, _ = io.Copy(inside, outside)
}
