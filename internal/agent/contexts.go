//go:build linux

package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
)

const defaultContext = "default"

// A codeContext is a Python session. Its kernel is started when it is first needed, and again after it has died.
type codeContext struct {
	id, cwd string
	preload []string
	// turn holds a token while one call uses or replaces the kernel.
	turn      chan struct{}
	kernel    atomic.Pointer[kernel]
	isRemoved atomic.Bool
}

func newContext(id, cwd string, preload []string) *codeContext {
	return &codeContext{id: id, cwd: cwd, preload: preload, turn: make(chan struct{}, 1)}
}

func (c *codeContext) describe() object {
	return object{"id": c.id, "language": "python", "cwd": c.cwd}
}

// withKernel calls use when the context's turn has come. wasLost tells it that an earlier kernel died unreported.
func (a *agent) withKernel(ctx context.Context, c *codeContext, use func(k *kernel, wasLost bool)) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	k := c.kernel.Load()
	wasLost := k != nil && k.hasEnded()
	if k == nil || wasLost {
		var err error
		if k, err = a.startKernel(c.cwd); err != nil {
			return err
		}
		c.kernel.Store(k)
		if c.isRemoved.Load() {
			c.stop()
			return notFound.errorf("the context %s was removed", c.id)
		}
		if err := k.importAll(c.preload); err != nil {
			c.stop()
			return err
		}
	}
	use(k, wasLost)
	return nil
}

// stop ends whatever the context runs, without waiting for its turn.
func (c *codeContext) stop() {
	if k := c.kernel.Swap(nil); k != nil {
		k.killTree()
	}
}

func (a *agent) warmUp(ctx context.Context, c *codeContext) error {
	return a.withKernel(ctx, c, func(*kernel, bool) {})
}

func (a *agent) preload() error {
	c, err := a.contexts.get(defaultContext)
	if err == nil {
		err = a.warmUp(context.Background(), c)
	}
	if err != nil {
		return fmt.Errorf("preload: %w", err)
	}
	return nil
}

// checkLanguage answers 404, since the SDK for JavaScript drops the message of a 400.
func checkLanguage(language string) error {
	if language != "" && !strings.EqualFold(language, "python") {
		return notFound.errorf("the language %q is not supported: contexts run Python, and commands run anything else", language)
	}
	return nil
}

func (a *agent) execute(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Code, Language string
		ContextID      string            `json:"context_id"`
		Env            map[string]string `json:"env_vars"`
	}
	if err := readJSON(r, &request); err != nil {
		return err
	}
	if err := cmp.Or(checkLanguage(request.Language), checkEnv(request.Env)); err != nil {
		return err
	}
	c, err := a.contexts.get(cmp.Or(request.ContextID, defaultContext))
	if err != nil {
		return err
	}
	// The SDK for JavaScript counts the wait for the header against its short timeout for requests, so it is sent first.
	w.Header().Set("Content-Type", "application/x-ndjson")
	// Code is interrupted when its client leaves, but not by a pause or by the gateway's restart.
	wanted, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	defer context.AfterFunc(r.Context(), func() {
		if !isOrphaned(r) {
			interrupt()
		}
	})()
	send := func(line []byte) error {
		if err := (stream{w}).write(append(line, '\n')); !isOrphaned(r) {
			return err
		}
		return nil
	}
	_ = stream{w}.write(nil)
	err = a.withKernel(r.Context(), c, func(k *kernel, wasLost bool) {
		if wasLost {
			_ = send(outputLine("stderr", "The context's Python had died, so it was started anew without its variables.\n"))
		}
		err := k.run(wanted, cell{Code: request.Code, Env: request.Env}, a.claim.Load(), a.setup.Output, send)
		if err != nil && send(errorLine(err)) == nil && r.Context().Err() == nil && k.hasEnded() {
			c.kernel.CompareAndSwap(k, nil)
		}
	})
	if err != nil {
		_ = send(errorLine(err))
	}
	_ = stream{w}.write(nil) // a fresh deadline for the end, which may follow a long silence
	return nil
}

func (a *agent) listContexts(w http.ResponseWriter, _ *http.Request) error {
	var list []object
	for _, c := range a.contexts.sorted() {
		list = append(list, c.describe())
	}
	writeJSON(w, http.StatusOK, list)
	return nil
}

func (a *agent) createContext(w http.ResponseWriter, r *http.Request) error {
	var request struct{ Language, Cwd string }
	if err := readJSON(r, &request); err != nil {
		return err
	}
	if err := checkLanguage(request.Language); err != nil {
		return err
	}
	c := newContext(strings.ToLower(rand.Text()), a.accounts.user.resolve(request.Cwd), nil)
	if err := a.contexts.add(c.id, c); err != nil {
		return err
	}
	if err := a.warmUp(r.Context(), c); err != nil {
		a.contexts.remove(c.id, c)
		return err
	}
	writeJSON(w, http.StatusOK, c.describe())
	return nil
}

func (a *agent) restartContext(w http.ResponseWriter, r *http.Request) error {
	c, err := a.contexts.get(r.PathValue("id"))
	if err != nil {
		return err
	}
	c.stop()
	if err := a.warmUp(r.Context(), c); err != nil {
		return err
	}
	return noContent(w)
}

// removeContext only empties the default one, which code that names none still needs.
func (a *agent) removeContext(w http.ResponseWriter, r *http.Request) error {
	c, err := a.contexts.get(r.PathValue("id"))
	if err != nil {
		return err
	}
	if c.id != defaultContext {
		c.isRemoved.Store(true)
		a.contexts.remove(c.id, c)
	}
	c.stop()
	return noContent(w)
}
