package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headway-gateway/headway/internal/agent/link"
	"github.com/headway-gateway/headway/internal/sandboxes"
)

// A box is a SandboxClaim. The supply's lock guards what changes.
type box struct {
	*supply
	name, edition string
	// life ends with the box, and end gives the cause.
	life context.Context
	end  context.CancelCauseFunc
	// sandbox is the name of its Sandbox, and of that one's pod. There is no podUID while it is paused.
	sandbox            string
	sandboxUID, podUID types.UID
}

// newBox needs the lock.
func (s *supply) newBox(name, edition string) *box {
	b := &box{supply: s, name: name, edition: edition}
	b.life, b.end = context.WithCancelCause(context.Background())
	s.boxes[name] = b
	return b
}

// adopt returns nil for a claim that has lost its pod.
func (s *supply) adopt(k sandboxes.Kept) *box {
	s.mu.Lock()
	defer s.mu.Unlock()
	claim := s.claims.byName[k.Name]
	sandbox := s.sandboxes.byName[claim.Status.Sandbox.Name]
	b := s.newBox(k.Name, claim.Spec.WarmPoolRef.Name)
	b.sandbox, b.sandboxUID, b.podUID = sandbox.Metadata.Name, sandbox.Metadata.UID, types.UID(sandbox.Metadata.Annotations[podAnnotation])
	isReplacement := b.podUID == "" && sandbox.Spec.OperatingMode != suspended && !k.Paused
	if !claim.isLive() || !sandbox.isLive() || isReplacement || b.loss() != nil {
		delete(s.boxes, k.Name)
		return nil
	}
	return b
}

func (s *supply) Take(ctx context.Context, template string) (_ sandboxes.Box, wasWarm bool, err error) {
	var b *box
	var metadata metav1.ObjectMeta
	if err := s.await(ctx, func() (bool, error) {
		switch p := s.byTemplate[template]; {
		case p == nil:
			return false, sandboxes.ErrNoTemplate
		case s.pools.byName[p.name].Status.ObservedGeneration > 0:
			b = s.newBox("claim-"+strings.ToLower(rand.Text()[:16]), p.name)
			metadata = s.metadata(b.name)
		case p.stock.Problem != "":
			return false, errors.New(p.stock.Problem)
		}
		return b != nil, nil
	}); err != nil {
		return nil, false, err
	}
	if wasWarm, err = b.claim(ctx, metadata); err != nil {
		b.giveUp(err)
		return nil, wasWarm, err
	}
	return b, wasWarm, nil
}

func (b *box) claim(ctx context.Context, metadata metav1.ObjectMeta) (wasWarm bool, _ error) {
	if _, err := b.apply(ctx, claimKind, metadata, fields{"warmPoolRef": fields{"name": b.edition}}); err != nil {
		return false, err
	}
	if err := b.await(ctx, func() (bool, error) {
		claim := b.claims.byName[b.name]
		sandbox := b.sandboxes.byName[claim.Status.Sandbox.Name]
		if !sandbox.exists() {
			return false, b.failureOf(claim)
		}
		b.sandbox, b.sandboxUID = sandbox.Metadata.Name, sandbox.Metadata.UID
		// A pool hands out even one that has died, and then another is worth a try.
		wasWarm = b.sandbox != b.name && sandbox.starting.IsZero()
		return true, nil
	}); err != nil {
		return false, err
	}
	return wasWarm, b.takePod(ctx)
}

// takePod waits for the Sandbox's pod and its agent. From then on, the box ends with that pod.
func (b *box) takePod(ctx context.Context) error {
	var pod, sandbox object
	if err := b.await(ctx, func() (bool, error) {
		pod, sandbox = b.pods.byName[b.sandbox], b.sandboxes.byName[b.sandbox]
		if !pod.isLive() || pod.Status.Phase != running || pod.Status.PodIP == "" {
			return false, errors.Join(b.Cause(), b.failureOf(sandbox))
		}
		b.podUID = pod.Metadata.UID
		return true, nil
	}); err != nil {
		if delay := sandbox.condition("PodScheduled").Message; delay != "" {
			return fmt.Errorf("%w; %s", err, delay)
		}
		return err
	} else if err := b.awaitAgent(ctx); err != nil {
		return err
	}
	return b.setMode(ctx, running, pod.Metadata.UID)
}

// awaitAgent does not wait for the pod's probe, which is slower, and would not say why a template's setup has failed.
func (b *box) awaitAgent(ctx context.Context) error {
	agent := &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return b.Dial(ctx) },
		DisableKeepAlives: true, MaxResponseHeaderBytes: 16 << 10,
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(b.life, func() { cancel(b.Cause()) })()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://sandbox"+link.ReadyPath, nil)
	for giveUp := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		response, err := agent.RoundTrip(request)
		if err == nil {
			said, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
			if _ = response.Body.Close(); response.StatusCode != http.StatusNoContent {
				return fmt.Errorf("the template's setup has failed: %q", strings.TrimSpace(string(said)))
			}
			return nil
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if time.Now().After(giveUp) {
			return fmt.Errorf("cannot reach the agent in the pod %s, which lets in only sandboxes.pods.gatewayLabels: %w", b.sandbox, err)
		}
	}
}

func (b *box) setMode(ctx context.Context, mode string, pod types.UID) error {
	return b.patch(ctx, sandboxKind, b.sandbox, fields{
		"metadata": fields{"uid": b.sandboxUID, "annotations": fields{podAnnotation: pod}}, "spec": fields{"operatingMode": mode},
	})
}

// loss says why the box is no longer the one that was handed over. It needs the lock.
func (b *box) loss() error {
	switch sandbox, pod := b.sandboxes.byName[b.sandbox], b.pods.byName[b.sandbox]; {
	case b.sandboxUID == "":
		return nil
	case sandbox.Metadata.UID != b.sandboxUID || !sandbox.isLive():
		return errors.New("its Sandbox has been deleted")
	case b.podUID == "":
		return nil
	case pod.Metadata.UID != b.podUID || !pod.isLive():
		return errors.New("its pod has been deleted or evicted")
	default:
		return pod.failure()
	}
}

func (b *box) Name() string { return b.name }

func (b *box) Ended() <-chan struct{} { return b.life.Done() }

func (b *box) Cause() error { return context.Cause(b.life) }

func (b *box) Dial(ctx context.Context) (net.Conn, error) {
	b.mu.Lock()
	pod, want := b.pods.byName[b.sandbox], b.podUID
	b.mu.Unlock()
	if want == "" || pod.Metadata.UID != want || pod.failure() != nil { // its address may be another's by now
		return nil, errors.New("it has no pod")
	}
	return (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(link.Port)))
}

// Pause has the controller delete the pod, with all that is in it.
func (b *box) Pause(ctx context.Context) error {
	b.mu.Lock()
	pod := b.podUID
	b.podUID = ""
	b.mu.Unlock()
	if err := b.setMode(ctx, suspended, ""); err != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.podUID = pod
		return err
	}
	err := b.await(ctx, func() (bool, error) { return !b.pods.byName[b.sandbox].exists(), nil })
	if err != nil {
		b.end(err)
	}
	return err
}

// Resume starts a new pod, of the template as it was at the claim.
func (b *box) Resume(ctx context.Context) error {
	b.mu.Lock()
	runs := b.podUID != ""
	b.mu.Unlock()
	if runs {
		return nil
	}
	err := b.setMode(ctx, running, "")
	if err == nil {
		err = b.takePod(ctx)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_ = b.Pause(ctx) // at worst a pod idles until the next try, or the box's end
	}
	return err
}

// giveUp leaves the claim to the next round of writes, which deletes it.
func (b *box) giveUp(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.end(cause)
	delete(b.boxes, b.name)
	raise(b.unwritten)
}

func (b *box) Destroy(ctx context.Context) error {
	err := b.delete(ctx, claimKind, b.name)
	if b.giveUp(errors.New("it has been destroyed")); err != nil {
		return err
	}
	return b.await(ctx, func() (bool, error) {
		return !b.sandboxes.byName[b.sandbox].exists() && !b.pods.byName[b.sandbox].exists(), nil
	})
}
