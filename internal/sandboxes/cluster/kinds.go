package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

const callLimit = 15 * time.Second

// A kind's verbs are all that the gateway does with it.
type kind struct{ group, version, resource, name, verbs string }

var (
	templateKind = kind{"extensions.agents.x-k8s.io", "v1beta1", "sandboxtemplates", "SandboxTemplate", "list watch create patch delete"}
	poolKind     = kind{"extensions.agents.x-k8s.io", "v1beta1", "sandboxwarmpools", "SandboxWarmPool", "list watch create patch delete"}
	claimKind    = kind{"extensions.agents.x-k8s.io", "v1beta1", "sandboxclaims", "SandboxClaim", "list watch create patch delete"}
	sandboxKind  = kind{"agents.x-k8s.io", "v1beta1", "sandboxes", "Sandbox", "list watch create patch delete"}
	podKind      = kind{"", "v1", "pods", "Pod", "list watch"}
	kinds        = []kind{templateKind, poolKind, claimKind, sandboxKind, podKind}
)

func (k kind) apiVersion() string {
	return schema.GroupVersion{Group: k.group, Version: k.version}.String()
}

type fields = map[string]any

// A client makes the calls in the sandboxes' namespace.
type client struct {
	api       dynamic.Interface
	namespace string
}

func (c client) of(k kind) dynamic.ResourceInterface {
	return c.api.Resource(schema.GroupVersionResource{Group: k.group, Version: k.version, Resource: k.resource}).Namespace(c.namespace)
}

// apply creates or updates an object, and returns its UID.
func (c client) apply(ctx context.Context, k kind, metadata metav1.ObjectMeta, spec fields) (types.UID, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	body, _ := json.Marshal(fields{"apiVersion": k.apiVersion(), "kind": k.name, "metadata": metadata, "spec": spec}) // it holds only plain values
	written, err := c.of(k).Patch(ctx, metadata.Name, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: "headway", Force: new(true)})
	if err != nil {
		return "", fmt.Errorf("cannot write the %s %s: %w", k.name, metadata.Name, err)
	}
	return written.GetUID(), nil
}

func (c client) patch(ctx context.Context, k kind, name string, changes fields) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	body, _ := json.Marshal(changes)
	if _, err := c.of(k).Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("cannot change the %s %s: %w", k.name, name, err)
	}
	return nil
}

func (c client) delete(ctx context.Context, k kind, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if err := c.of(k).Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot delete the %s %s: %w", k.name, name, err)
	}
	return nil
}

// check says what the cluster lacks.
func (c client) check(ctx context.Context, runtimeClass string) error {
	if err := c.checkRights(ctx); err != nil {
		return err
	}
	for _, k := range kinds {
		if _, err := c.of(k).List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsNotFound(err) {
			return fmt.Errorf("the cluster has no %s in %s; install agent-sandbox v0.5.6 or later, with its extensions", k.name, k.apiVersion())
		} else if err != nil {
			return err
		}
	}
	class, err := client{api: c.api}.of(kind{group: "node.k8s.io", version: "v1", resource: "runtimeclasses"}).Get(ctx, runtimeClass, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("sandboxes run only under gVisor, whose RuntimeClass sandboxes.pods.runtimeClass must name: %w", err)
	}
	if handler, _ := class.Object["handler"].(string); !strings.Contains(handler, "runsc") && !strings.Contains(handler, "gvisor") {
		return fmt.Errorf("sandboxes run only under gVisor, but the RuntimeClass %s has the handler %q, with neither runsc nor gvisor in its name", runtimeClass, handler)
	}
	return nil
}

func (c client) checkRights(ctx context.Context) error {
	reviews := kind{group: "authorization.k8s.io", version: "v1", resource: "selfsubjectaccessreviews"}
	var lacking []string
	for _, k := range kinds {
		var verbs []string
		for verb := range strings.FieldsSeq(k.verbs) {
			review, err := client{api: c.api}.of(reviews).Create(ctx, &unstructured.Unstructured{Object: fields{
				"apiVersion": reviews.apiVersion(), "kind": "SelfSubjectAccessReview",
				"spec": fields{"resourceAttributes": fields{"namespace": c.namespace, "group": k.group, "resource": k.resource, "verb": verb}},
			}}, metav1.CreateOptions{})
			if err != nil {
				return fmt.Errorf("cannot ask the API server: %w", err)
			} else if allowed, _, _ := unstructured.NestedBool(review.Object, "status", "allowed"); !allowed {
				verbs = append(verbs, verb)
			}
		}
		if verbs != nil {
			lacking = append(lacking, fmt.Sprintf("%s %s (%s)", strings.Join(verbs, ", "), k.resource, cmp.Or(k.group, "core")))
		}
	}
	if lacking != nil {
		return fmt.Errorf("in the namespace %s, the gateway's account needs the rights to %s", c.namespace, strings.Join(lacking, "; "))
	}
	return nil
}
