package kube

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// An election campaigns for the Lease. It wraps the lock, since the elector keeps errors to itself.
type election struct {
	resourcelock.LeaseLock
	elector *leaderelection.LeaderElector
	health  *health
	log     *slog.Logger
	// terms gets a context for each time that the Lease is won, which ends when it is lost.
	terms chan context.Context

	mu     sync.Mutex
	holder string
	leads  bool
}

func newElection(client *client, name string, health *health, pace pace, log *slog.Logger) (*election, error) {
	// A call that hangs must leave time for another before the Lease is lost.
	impatient := *client.http
	impatient.Timeout = pace.lease / 5
	leases, err := coordination.NewForConfigAndClient(client.config, &impatient)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // The rest alone is unique.
	e := &election{health: health, log: log, terms: make(chan context.Context), LeaseLock: resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: client.namespace, Name: name}, Client: leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()[:8]},
	}}
	// The elector tries to release a Lease that it failed to renew before it ends the term; that too must fit in.
	e.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: e, LeaseDuration: pace.lease, RenewDeadline: pace.lease * 8 / 15, RetryPeriod: pace.lease * 2 / 15, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				select {
				case e.terms <- term:
				case <-term.Done():
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	return e, err
}

func (e *election) campaign(ctx context.Context) {
	for ctx.Err() == nil {
		e.elector.Run(ctx)
	}
}

// whileLeading runs the tasks side by side in each term, with a context that ends with it.
func (e *election) whileLeading(ctx context.Context, tasks ...func(context.Context)) {
	for {
		select {
		case <-ctx.Done():
			return
		case term := <-e.terms:
			e.setLeads(true, "took the Lease")
			var working sync.WaitGroup
			for _, task := range tasks {
				working.Go(func() { task(term) })
			}
			working.Wait()
			e.setLeads(false, "no longer holds the Lease")
		}
	}
}

func (e *election) setLeads(leads bool, event string) {
	e.log.Info(event, "lease", e.Describe(), "identity", e.Identity())
	e.mu.Lock()
	defer e.mu.Unlock()
	e.leads = leads
}

func (e *election) leader() (identity string, leads bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.holder == e.Identity() && !e.leads {
		return "", false
	}
	return e.holder, e.leads && e.holder == e.Identity()
}

func (e *election) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := e.LeaseLock.Get(ctx)
	return record, raw, e.observe("get", record, err)
}

func (e *election) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.observe("create", &record, e.LeaseLock.Create(ctx, record))
}

func (e *election) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	// The elector reads the Lease before it releases it, but does not look at who holds it by then.
	e.mu.Lock()
	lost := e.holder != e.Identity()
	e.mu.Unlock()
	if lost && record.HolderIdentity == "" {
		return nil
	}
	return e.observe("update", &record, e.LeaseLock.Update(ctx, record))
}

func (e *election) observe(verb string, record *resourcelock.LeaderElectionRecord, err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	var t trouble
	raced := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) && verb != "create"
	if err != nil && !raced {
		t = diagnose(verb, "leases.coordination.k8s.io", e.LeaseMeta.Namespace, err)
	}
	// A refused write stands until a write succeeds or another holds the Lease, however many reads succeed.
	const reading, writing = "reading the Lease", "writing the Lease"
	if verb == "get" || t.level != refusal {
		e.health.report(reading, t)
	}
	if verb != "get" && t.level != outage || err == nil && record.HolderIdentity != "" && record.HolderIdentity != e.Identity() {
		e.health.report(writing, t)
	}
	if err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.holder = record.HolderIdentity
	}
	return err
}
