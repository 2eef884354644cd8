//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A contestant is a proxy with its settings. start returns once it can use every engine.
type contestant struct {
	name  string
	start func(t *testing.T, engines []*server) *server
}

func (c contestant) String() string { return c.name }

func headway(name string, flags ...string) contestant {
	return contestant{name, func(t *testing.T, engines []*server) *server {
		return startGateway(t, engines, flags...).server
	}}
}

// smg would otherwise fetch a tokenizer, which its routing of HTTP requests does not use.
func smg(name string, flags ...string) contestant {
	return llmRouter(name, "smg/bin/smg", slices.Concat([]string{"launch", "--disable-tokenizer-autoload"}, flags))
}

func vllmRouter(name string, flags ...string) contestant {
	return llmRouter(name, "vllm-router/bin/vllm-router", flags)
}

// llmRouter covers what smg and vllm-router have from their common ancestor.
func llmRouter(name, program string, args []string) contestant {
	return contestant{name, func(t *testing.T, engines []*server) *server {
		addrs := freeAddrs(t, 2)
		metricsHost, metricsPort, _ := strings.Cut(addrs[1], ":")
		args := slices.Concat(args, hostAndPortFlags(addrs[0]), []string{
			"--prometheus-host", metricsHost, "--prometheus-port", metricsPort,
			"--policy", "cache_aware", "--log-level", "error", "--worker-urls",
		})
		for _, engine := range engines {
			args = append(args, engine.url())
		}
		cmd := exec.Command(installed(t, program), args...)
		cmd.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
		router := startServer(t, name, addrs[0], cmd)
		router.await(t, settleLimit, func() error {
			var readiness struct {
				Healthy int `json:"healthy_workers"`
			}
			_, err := exchangeJSON(http.MethodGet, router.url()+"/readiness", nil, &readiness)
			if err == nil && readiness.Healthy != len(engines) {
				return fmt.Errorf("%d of %d workers are healthy", readiness.Healthy, len(engines))
			}
			return err
		})
		return router
	}}
}

// Without a master, the one worker is the process that is measured.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections %d; }
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	keepalive_requests 100000000;
	upstream engines {
		%s
		keepalive 1024;
		keepalive_requests 100000000;
	}
	server {
		listen %s backlog=4096;
		client_max_body_size 32m;
		client_body_buffer_size %s;
		location / {
			proxy_pass http://engines;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_buffering off;
			proxy_request_buffering off;
		}
	}
}
`

// nginx takes less CPU for large requests with a larger bodyBuffer, but keeps it for the whole stream.
func nginx(name, bodyBuffer string) contestant {
	return contestant{name, func(t *testing.T, engines []*server) *server {
		addr := freeAddrs(t, 1)[0]
		// nginx closes idle connections early once under a sixteenth of these are free.
		const connections = 3 * idleStreams
		config := writeConfig(t, fmt.Sprintf(nginxConfig, connections, serverLines("server %[2]s;", engines), addr, bodyBuffer))
		cmd := exec.Command(installed(t, "nginx/usr/sbin/nginx"), "-e", "stderr", "-p", filepath.Dir(config), "-c", config)
		return startPlainProxy(t, name, addr, cmd)
	}}
}

const haproxyConfig = `
global
	nbthread 1
	maxconn 2000
defaults
	mode http
	option http-no-delay
	http-reuse always
	timeout connect 5s
	timeout client 1m
	timeout server 1m
listen engines
	bind %s
	balance roundrobin
%s
`

var haproxy = contestant{"haproxy", func(t *testing.T, engines []*server) *server {
	addr := freeAddrs(t, 1)[0]
	config := writeConfig(t, fmt.Sprintf(haproxyConfig, addr, serverLines("server engine%d %s", engines)))
	cmd := exec.Command(installed(t, "haproxy/usr/sbin/haproxy"), "-db", "-f", config)
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+installed(t, "haproxy/usr/lib/x86_64-linux-gnu"))
	return startPlainProxy(t, "haproxy", addr, cmd)
}}

func startPlainProxy(t *testing.T, name, addr string, cmd *exec.Cmd) *server {
	proxy := startServer(t, name, addr, cmd)
	proxy.awaitOK(t, settleLimit, proxy.url()+"/health")
	return proxy
}

// serverLines gives format each engine's number and address.
func serverLines(format string, engines []*server) string {
	var lines strings.Builder
	for i, engine := range engines {
		fmt.Fprintf(&lines, format+"\n", i, engine.addr)
	}
	return lines.String()
}

func writeConfig(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "proxy.conf")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
