//go:build linux

// Package agent is the server inside a sandbox. It speaks E2B's data plane: commands, files and Python contexts.
package agent

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/headway-gateway/headway/internal/agent/link"
)

const (
	// probePath is for a pod's readiness probe. Unlike link.ReadyPath it never waits.
	probePath       = "/headway/probe"
	mostConnections = 512
)

// A Dialer opens a connection to the gateway's proxy.
type Dialer func(context.Context) (net.Conn, error)

type agent struct {
	setup    link.Setup
	accounts accounts
	// inherited is the agent's own environment, and proxyEnv what points programs to the way out.
	inherited, proxyEnv map[string]string

	claim atomic.Pointer[link.Claim]
	// setUp is closed once the template has been set up, or problem says why not.
	setUp   chan struct{}
	problem error

	commands table[int, *command]
	watchers table[string, *polledWatcher]
	contexts table[string, *codeContext]
	writing  pathLocks
}

// Serve sets the sandbox up, and answers calls until the listener is closed. From then on it reaps every child of this
// process. wayOut is used only if the setup asks for a proxy.
func Serve(listener net.Listener, setup link.Setup, wayOut Dialer) error {
	a := newAgent(setup, findAccounts())
	if setup.Proxy {
		proxy, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return fmt.Errorf("cannot listen as the proxy: %w", err)
		}
		defer func() { _ = proxy.Close() }()
		a.proxyEnv = proxyEnv(proxy.Addr())
		go serveProxy(proxy, wayOut)
	}
	go a.prepare()
	server := http.Server{Handler: a.routes(), ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10}
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	if _, isLink := listener.(*link.Agent); !isLink { // which has a bound of its own
		listener = netutil.LimitListener(listener, mostConnections)
	}
	if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

type connKey struct{}

// isOrphaned reports whether the call has lost its gateway, while its client may still want it done.
func isOrphaned(r *http.Request) bool {
	c, _ := r.Context().Value(connKey{}).(net.Conn)
	return link.IsOrphaned(c)
}

func newAgent(setup link.Setup, accounts accounts) *agent {
	if setup.Output <= 0 {
		setup.Output = math.MaxInt
	}
	a := &agent{setup: setup, accounts: accounts, inherited: map[string]string{}, setUp: make(chan struct{})}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		a.inherited[name] = value
	}
	a.commands.init("commands", 256)
	a.watchers.init("watchers", 32)
	a.contexts.init("contexts", 32)
	_ = a.contexts.add(defaultContext, newContext(defaultContext, accounts.user.home, setup.Preload))
	return a
}

func (a *agent) routes() http.Handler {
	owner := map[string]route{
		"GET /health": func(w http.ResponseWriter, _ *http.Request) error { return noContent(w) },
		"GET /files":  a.download,
		"POST /files": a.upload,

		"POST /process.Process/Start":       streaming(a.startCommand),
		"POST /process.Process/Connect":     streaming(a.followCommand),
		"POST /process.Process/StreamInput": streaming(a.streamInput),
		"POST /process.Process/List":        unary(a.listCommands),
		"POST /process.Process/SendInput":   unary(a.sendInput),
		"POST /process.Process/CloseStdin":  unary(a.closeStdin),
		"POST /process.Process/SendSignal":  unary(a.sendSignal),
		"POST /process.Process/Update":      unary(a.resizeTerminal),

		"POST /filesystem.Filesystem/Stat":             unary(onPath(a, stat)),
		"POST /filesystem.Filesystem/ListDir":          unary(onPath(a, listDir)),
		"POST /filesystem.Filesystem/MakeDir":          unary(onPath(a, makeDir)),
		"POST /filesystem.Filesystem/Remove":           unary(onPath(a, remove)),
		"POST /filesystem.Filesystem/Move":             unary(a.move),
		"POST /filesystem.Filesystem/WatchDir":         streaming(a.watchDir),
		"POST /filesystem.Filesystem/CreateWatcher":    unary(a.createWatcher),
		"POST /filesystem.Filesystem/GetWatcherEvents": unary(a.pollWatcher),
		"POST /filesystem.Filesystem/RemoveWatcher":    unary(a.removeWatcher),

		"POST /execute":               a.execute,
		"GET /contexts":               a.listContexts,
		"POST /contexts":              a.createContext,
		"DELETE /contexts/{id}":       a.removeContext,
		"POST /contexts/{id}/restart": a.restartContext,

		"/": func(_ http.ResponseWriter, r *http.Request) error {
			return unimplemented.errorf("%s %s is not supported in this sandbox", r.Method, r.URL.Path)
		},
	}
	mux := http.NewServeMux()
	for pattern, serve := range owner {
		mux.Handle(pattern, a.guard(serve))
	}
	mux.Handle("GET "+link.ReadyPath, route(a.awaitReady))
	mux.Handle("GET "+probePath, route(a.probe))
	mux.Handle("POST "+link.ClaimPath, route(a.takeClaim))
	return mux
}

func (a *agent) guard(next route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		claim := a.claim.Load()
		if claim == nil || subtle.ConstantTimeCompare([]byte(r.Header.Get("X-Access-Token")), []byte(claim.Token)) != 1 {
			return unauthenticated.errorf("X-Access-Token is not this sandbox's token")
		}
		return next(w, r)
	}
}

// takeClaim only stores the claim, since claims come in bursts. A kernel that already runs learns of it with its next code.
func (a *agent) takeClaim(w http.ResponseWriter, r *http.Request) error {
	var claim link.Claim
	if err := readJSON(r, &claim); err != nil {
		return err
	}
	if claim.Token == "" {
		return invalid.errorf("the claim has no token")
	}
	if err := checkEnv(claim.Env); err != nil {
		return err
	}
	if !a.claim.CompareAndSwap(nil, &claim) {
		return alreadyExists.errorf("this sandbox has been claimed")
	}
	return noContent(w)
}

// environment returns a program's variables. Of two with one name, the nearer to the call wins.
func (a *agent) environment(who account, claim *link.Claim, call map[string]string) map[string]string {
	env := map[string]string{"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
	maps.Copy(env, a.inherited)
	env["HOME"], env["USER"], env["LOGNAME"] = who.home, who.name, who.name
	maps.Copy(env, a.proxyEnv)
	maps.Copy(env, a.setup.Env)
	if claim != nil {
		maps.Copy(env, claim.Env)
	}
	maps.Copy(env, call)
	return env
}

func checkEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return invalid.errorf("%q is not a variable's name, or its value has a zero byte", name)
		}
	}
	return nil
}
