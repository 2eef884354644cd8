package webhook

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A resource is what a keeper needs of a dynamic client.
type resource interface {
	Get(context.Context, string, metav1.GetOptions, ...string) (*unstructured.Unstructured, error)
	Create(context.Context, *unstructured.Unstructured, metav1.CreateOptions, ...string) (*unstructured.Unstructured, error)
	Update(context.Context, *unstructured.Unstructured, metav1.UpdateOptions, ...string) (*unstructured.Unstructured, error)
}

// A keeper renews the certificates in the Secret, and has the API server trust them. Every replica runs one. Each
// write names the version that was read, so of two that race, one fails and takes up the other's.
type keeper struct {
	configurations, secrets resource
	configuration, secret   string
	lifetime                time.Duration
	log                     *slog.Logger

	// trustedSince has, by certificate, when this replica first saw it in the bundle.
	trustedSince map[string]time.Time
	serving      atomic.Pointer[tls.Certificate]
	problem      atomic.Value
}

func (k *keeper) run(ctx context.Context) {
	for ticks := time.Tick(time.Second); ; {
		err := k.keep(ctx, time.Now())
		if ctx.Err() != nil {
			return
		}
		k.report(err)
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

func (k *keeper) report(err error) {
	switch failed := k.lastProblem() != ""; {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err): // another replica was first
	case err != nil:
		if k.problem.Store(err.Error()); !failed {
			k.log.Warn("cannot keep the webhook's certificates", "cause", err)
		}
	case failed:
		k.problem.Store("")
		k.log.Info("the webhook's certificates are in order")
	}
}

func (k *keeper) lastProblem() string {
	problem, _ := k.problem.Load().(string)
	return problem
}

func (k *keeper) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if serving := k.serving.Load(); serving != nil {
		return serving, nil
	}
	return nil, errors.New("the webhook has no certificate yet")
}

// keep reads the configuration before the Secret, so that a bundle is never replaced by an older one.
func (k *keeper) keep(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	configuration, err := k.configurations.Get(ctx, k.configuration, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading the MutatingWebhookConfiguration %s: %w", k.configuration, err)
	}
	clients := clientConfigs(configuration)
	hosts := hostsOf(clients)
	if len(hosts) == 0 {
		return fmt.Errorf("the MutatingWebhookConfiguration %s has no webhooks", k.configuration)
	}
	all, err := k.renew(ctx, now, hosts)
	if err != nil {
		return fmt.Errorf("the Secret %s: %w", k.secret, err)
	}

	trusted, bundle := all.trustedBy(clients), base64.StdEncoding.EncodeToString(all.bundle())
	if slices.ContainsFunc(clients, func(client map[string]any) bool { return client["caBundle"] != bundle }) {
		for _, client := range clients {
			client["caBundle"] = bundle
		}
		if _, err = k.configurations.Update(ctx, configuration, metav1.UpdateOptions{}); err == nil {
			trusted = all
		} else {
			err = fmt.Errorf("writing the caBundle of the MutatingWebhookConfiguration %s: %w", k.configuration, err)
		}
	}
	k.choose(now, trusted.covering(hosts))
	return err
}

// renew returns the Secret's certificates, after adding one if that is due.
func (k *keeper) renew(ctx context.Context, now time.Time, hosts []string) (certificates, error) {
	secret, err := k.secrets.Get(ctx, k.secret, metav1.GetOptions{})
	absent := apierrors.IsNotFound(err)
	if absent {
		secret = &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": k.secret}}}
	} else if err != nil {
		return nil, err
	}
	all, err := load(secret, now)
	if err != nil || slices.ContainsFunc(all.covering(hosts), func(c *certificate) bool { return c.expiry().Sub(now) > k.lifetime/2 }) {
		return all, err
	}

	next, err := issue(hosts, now, k.lifetime)
	if err != nil {
		return nil, err
	}
	const mostKept = 4
	all = append(all[max(0, len(all)+1-mostKept):], next)
	if err = all.store(secret); err == nil && absent {
		_, err = k.secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else if err == nil {
		_, err = k.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err == nil {
		k.log.Info("made a certificate for the webhook", "hosts", hosts, "expires", next.expiry())
	}
	return all, err
}

// choose serves the newest certificate that every API server has had time to hear of, or else the oldest.
func (k *keeper) choose(now time.Time, trusted certificates) {
	before, settle := k.trustedSince, min(k.lifetime/10, time.Minute)
	k.trustedSince = map[string]time.Time{}
	var chosen *certificate
	for _, c := range trusted {
		since, known := before[c.Certificate]
		if !known {
			since = now
		}
		if k.trustedSince[c.Certificate] = since; chosen == nil || now.Sub(since) >= settle || chosen.expiry().Sub(now) < settle {
			chosen = c
		}
	}
	if chosen != nil {
		k.serving.Store(&chosen.parsed)
	}
}

// clientConfigs returns each webhook's. They are parts of the configuration, not copies.
func clientConfigs(configuration *unstructured.Unstructured) (clients []map[string]any) {
	webhooks, _ := configuration.Object["webhooks"].([]any)
	for _, webhook := range webhooks {
		if client := mapAt(webhook, "clientConfig"); client != nil {
			clients = append(clients, client)
		}
	}
	return clients
}

// hostsOf returns the names that the API server looks for in a certificate.
func hostsOf(clients []map[string]any) (hosts []string) {
	for _, client := range clients {
		text, _ := client["url"].(string)
		if service := mapAt(client, "service"); service != nil {
			hosts = append(hosts, fmt.Sprintf("%s.%s.svc", service["name"], service["namespace"]))
		} else if address, err := url.Parse(text); err == nil {
			hosts = append(hosts, address.Hostname())
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
