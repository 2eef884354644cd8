package admin

import (
	"errors"
	"net/http"
	"time"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/capacity"
	"github.com/headway-gateway/headway/internal/control"
	"github.com/headway-gateway/headway/internal/dispatch"
	"github.com/headway-gateway/headway/internal/envoy"
	"github.com/headway-gateway/headway/internal/fleet"
	"github.com/headway-gateway/headway/internal/kube"
	"github.com/headway-gateway/headway/internal/kube/provision"
	"github.com/headway-gateway/headway/internal/kvevents"
	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/internal/redis"
	"github.com/headway-gateway/headway/internal/sandboxes"
	"github.com/headway-gateway/headway/internal/slots"
	"github.com/headway-gateway/headway/internal/snapshot"
	"github.com/headway-gateway/headway/internal/telemetry"
	"github.com/headway-gateway/headway/internal/tenant"
	"github.com/headway-gateway/headway/router"
)

const (
	replicasPath = "/api/v1/replicas"
	statusPath   = "/api/v1/status"
	tenantsPath  = "/api/v1/tenants"
	requestsPath = "/api/v1/requests"
	policyPath   = "/api/v1/policy"

	slowestListed = 20
)

// ReplicaList lists replicas.
type ReplicaList struct {
	Replicas []fleet.Status `json:"replicas"`
}

// NewReplica is the body that adds one.
type NewReplica struct {
	URL    string `json:"url"`
	Pool   string `json:"pool,omitempty"`
	Key    string `json:"key,omitempty"`
	CAFile string `json:"caFile,omitempty"`
}

// ReplicaChange is the body that drains one, or ends that.
type ReplicaChange struct {
	Draining *bool `json:"draining"`
}

// TenantList lists tenants and their usage.
type TenantList struct {
	Tenants []tenant.Status `json:"tenants"`
}

// RequestList lists requests.
type RequestList struct {
	Requests []telemetry.Explanation `json:"requests"`
}

// Policy names the routing policy.
type Policy struct {
	Policy router.Policy `json:"policy"`
}

// Status is the whole gateway at one moment.
type Status struct {
	Policy
	Started time.Time `json:"started"`
	// Configured is when the configuration in force was applied, and RefusedReload why a later one was not.
	Configured    time.Time          `json:"configured"`
	RefusedReload string             `json:"refusedReload,omitempty"`
	Pools         []fleet.PoolStatus `json:"pools"`
	ReplicaList
	// Demand is this gateway's own, by model.
	Demand map[string]dispatch.Demand `json:"demand"`
	TenantList
	Scaling []control.Status `json:"scaling,omitempty"`
	// Snapshots is there if a pool has them.
	Snapshots *snapshot.Status  `json:"snapshots,omitempty"`
	Capacity  *capacity.Status  `json:"capacity,omitempty"`
	Sandboxes *sandboxes.Status `json:"sandboxes,omitempty"`
	// Slots is there if llama.cpp's are saved.
	Slots *slots.Status `json:"slots,omitempty"`
	// Events is there if engines' KV events are followed.
	Events         *kvevents.Status `json:"kvEvents,omitempty"`
	LMCacheProblem string           `json:"lmcacheProblem,omitempty"`
	// Nodes is there on the leader, where it admits a cluster's workloads.
	Nodes *provision.Report `json:"nodes,omitempty"`
	// Gateways is there if Redis is configured.
	Gateways *redis.Status `json:"gateways,omitempty"`
	// So are these, where they are in use.
	Envoy      *envoy.Status `json:"envoy,omitempty"`
	Kubernetes *kube.Status  `json:"kubernetes,omitempty"`
}

type call func(*http.Request) (any, *openai.Error)

func (a API) routes() map[string]call {
	const oneReplica = replicasPath + "/{name...}"
	read := func(answer func() any) call { return func(*http.Request) (any, *openai.Error) { return answer(), nil } }
	return map[string]call{
		"GET " + statusPath:             read(func() any { return a.Status() }),
		"GET " + tenantsPath:            read(func() any { return a.Status().TenantList }),
		"GET " + policyPath:             read(func() any { return a.Status().Policy }),
		"PUT " + policyPath:             a.setPolicy,
		"GET " + requestsPath:           read(func() any { return RequestList{a.History.Slowest(slowestListed)} }),
		"GET " + requestsPath + "/{id}": a.explain,
		"GET " + replicasPath:           read(func() any { return ReplicaList{a.Fleet.Statuses()} }),
		"POST " + purgePath:             a.purge,
		"POST " + replicasPath:          a.add,
		"GET " + oneReplica:             func(r *http.Request) (any, *openai.Error) { return aboutReplica(a.Fleet.StatusOf(r.PathValue("name"))) },
		"PATCH " + oneReplica:           a.drain,
		"DELETE " + oneReplica:          func(r *http.Request) (any, *openai.Error) { return aboutReplica(a.Fleet.Remove(r.PathValue("name"))) },
	}
}

func aboutReplica(status fleet.Status, err error) (any, *openai.Error) {
	switch {
	case errors.Is(err, fleet.ErrNotFound):
		return nil, openai.Errorf(http.StatusNotFound, "replica_not_found", "%v", err)
	case errors.Is(err, fleet.ErrExists):
		return nil, openai.Errorf(http.StatusConflict, "replica_exists", "%v", err)
	case err != nil:
		return nil, openai.Errorf(http.StatusBadRequest, "invalid_replica", "%v", err)
	}
	return status, nil
}

func (a API) add(r *http.Request) (any, *openai.Error) {
	replica, err := decode[NewReplica](r)
	if err != nil {
		return nil, err
	}
	return aboutReplica(a.Fleet.Add(replica.Pool, config.Backend{URL: replica.URL, Key: replica.Key, CAFile: replica.CAFile}))
}

func (a API) drain(r *http.Request) (any, *openai.Error) {
	change, err := decode[ReplicaChange](r)
	if err != nil {
		return nil, err
	} else if change.Draining == nil {
		return nil, openai.Errorf(http.StatusBadRequest, "invalid_body", `The request body must set "draining" to true or false.`)
	}
	return aboutReplica(a.Fleet.SetDraining(r.PathValue("name"), *change.Draining))
}

func (a API) setPolicy(r *http.Request) (any, *openai.Error) {
	wanted, refusal := decode[Policy](r)
	if refusal != nil {
		return nil, refusal
	} else if _, err := router.ParsePolicy(string(wanted.Policy)); err != nil {
		return nil, openai.Errorf(http.StatusBadRequest, "invalid_policy", "%v", err)
	}
	a.SetPolicy(wanted.Policy)
	return wanted, nil
}

func (a API) explain(r *http.Request) (any, *openai.Error) {
	explanation, found := a.History.Explain(r.PathValue("id"))
	if !found {
		return nil, openai.Errorf(http.StatusNotFound, "request_not_found",
			"This gateway has no record of %.100q. It may have gone through another, be too old, or not have begun its answer yet.", r.PathValue("id"))
	}
	return explanation, nil
}
