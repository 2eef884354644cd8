package e2b

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headway-gateway/headway/internal/sandboxes"
)

var (
	agentPorts = []string{"", "49983", "49999"}
	// Nothing else passes either way, so that a sandbox neither sees a tenant's key nor sets a cookie. Authorization names its user.
	headersIn = []string{
		"Accept-Encoding", "Authorization", "Connect-Protocol-Version", "Connect-Timeout-Ms", "Content-Encoding", "Content-Type",
		"Keepalive-Ping-Interval", "Range",
	}
	headersOut = []string{"Content-Encoding", "Content-Range"}
	typesOut   = []string{"application/json", "application/connect+json", "application/x-ndjson", "text/plain"}
)

// relay passes a call to the sandbox that its header names.
func (a API) relay(w http.ResponseWriter, r *http.Request) error {
	s := a.Manager.Find(r.Header.Get(idHeader))
	switch {
	case s == nil:
		return notRunning(a.Manager.WhyGone(r.Header.Get(idHeader), ""))
	case !a.mayCall(r, s.Record()):
		return Error{http.StatusUnauthorized, "it needs the sandbox's token in X-Access-Token, or its owner's key in X-API-Key"}
	case !slices.Contains(agentPorts, r.Header.Get(portHeader)):
		return Error{http.StatusNotImplemented, "a sandbox's own ports cannot be reached from outside"}
	case r.URL.Path != path.Clean(r.URL.Path) || strings.HasPrefix(r.URL.Path, "/headway"):
		return Error{http.StatusNotFound, "there is no such route"}
	}
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	inner := &http.Request{
		Method: r.Method, URL: &url.URL{Scheme: "http", Host: "sandbox", Path: r.URL.Path, RawQuery: r.URL.RawQuery},
		Header: http.Header{}, ContentLength: r.ContentLength,
	}
	body := &pacedBody{from: r.Body, control: control}
	if r.ContentLength != 0 {
		inner.Body = body
		// In full duplex, the server cannot safely take a further call after one whose body was left unread.
		w.Header().Set("Connection", "close")
	}
	copyHeaders(inner.Header, r.Header, headersIn)
	most := int64(1 << 62)
	if r.URL.Path != "/files" { // the agent stops a command at limits.output, and this stops an agent that does not
		most = 8*int64(s.Record().Template.Limits.Output) + 1<<20
	}
	err := s.Call(inner.WithContext(r.Context()), func(response *http.Response) error {
		if body.isOver.Load() {
			w.Header().Del("Connection")
		}
		return passOn(w, response, most)
	})
	if errors.Is(err, sandboxes.ErrGone) || errors.Is(err, sandboxes.ErrPaused) || errors.Is(err, sandboxes.ErrSilent) {
		return notRunning(err)
	}
	return err
}

// notRunning has the status and the words by which the SDKs tell.
func notRunning(cause error) error {
	return Error{http.StatusBadGateway, "The sandbox was not found: " + cause.Error()}
}

// mayCall lets the id stand in for the token only where the SDKs send nothing else.
func (a API) mayCall(r *http.Request, record sandboxes.Record) bool {
	if a.Tenants().Named(record.Tenant) == nil {
		return false
	} else if token := r.Header.Get(tokenHeader); token != "" {
		return subtle.ConstantTimeCompare([]byte(token), []byte(record.Token)) == 1
	} else if r.Header.Get(keyHeader) != "" {
		caller := a.identify(r)
		return caller != nil && caller.Name == record.Tenant
	}
	return r.URL.Path == "/contexts" || strings.HasPrefix(r.URL.Path, "/contexts/")
}

func copyHeaders(to, from http.Header, names []string) {
	for _, name := range names {
		if value := from.Get(name); value != "" {
			to.Set(name, value)
		}
	}
}

// A pacedBody gives a client ioLimit for each piece.
type pacedBody struct {
	from    io.Reader
	control *http.ResponseController
	isOver  atomic.Bool
}

func (b *pacedBody) Read(into []byte) (int, error) {
	if b.isOver.Load() { // a deadline that is set now would cut the answer short
		return 0, io.EOF
	}
	_ = b.control.SetReadDeadline(time.Now().Add(ioLimit))
	n, err := b.from.Read(into)
	b.isOver.Store(errors.Is(err, io.EOF))
	return n, err
}

func (*pacedBody) Close() error { return nil }

// passOn returns an error only if it has written nothing. A redirect would send the SDK wherever the sandbox likes.
func passOn(w http.ResponseWriter, response *http.Response, most int64) error {
	if class := response.StatusCode / 100; class != 2 && class != 4 && class != 5 {
		return Error{http.StatusBadGateway, fmt.Sprintf("the sandbox has answered with the status %d", response.StatusCode)}
	}
	copyHeaders(w.Header(), response.Header, headersOut)
	kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if !slices.Contains(typesOut, kind) {
		kind = "application/octet-stream"
	}
	w.Header().Set("Content-Type", kind)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if response.ContentLength >= 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	}
	w.WriteHeader(response.StatusCode)
	to := flusher{w, http.NewResponseController(w)}
	_, _ = to.Write(nil) // the head
	if n, err := io.Copy(to, io.LimitReader(response.Body, most)); err != nil || n == most {
		panic(http.ErrAbortHandler) // so that it does not look whole
	}
	_, _ = to.Write(nil) // a fresh deadline for the end, which may follow a long silence
	return nil
}

type flusher struct {
	to      io.Writer
	control *http.ResponseController
}

func (f flusher) Write(piece []byte) (int, error) {
	_ = f.control.SetWriteDeadline(time.Now().Add(ioLimit))
	n, err := f.to.Write(piece)
	return n, cmp.Or(err, f.control.Flush())
}
