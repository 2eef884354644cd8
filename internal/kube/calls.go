package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headway-gateway/headway/internal/kube/admit"
	"github.com/headway-gateway/headway/internal/kube/plan"
)

// carryOut makes one of admission's writes. It returns what a patch has made of the object.
func (c *client) carryOut(ctx context.Context, w *admit.Write) (plan.Object, error) {
	k := kinds[slices.IndexFunc(kinds, func(k *kind) bool { return reflect.TypeOf(k.object) == reflect.TypeOf(w.Object) })]
	send := func(method, name, subresource, contentType string, body any, reply runtime.Object) error {
		text, _ := json.Marshal(body) // it holds only plain values
		request := c.request(method, k, k.versions[0], w.Object.GetNamespace()).SetHeader("Content-Type", contentType).Body(text).Timeout(15 * time.Second)
		if name != "" {
			request.Name(name)
		}
		if subresource != "" {
			request.SubResource(subresource)
		}
		if reply == nil {
			return request.Do(ctx).Error()
		}
		return request.Do(ctx).Into(reply)
	}
	name, deletion := w.Object.GetName(), &metav1.DeleteOptions{}
	if uid := w.Object.GetUID(); uid != "" {
		deletion = metav1.NewPreconditionDeleteOptions(string(uid))
	}
	switch w.Verb {
	case admit.Patch:
		reply := k.object.DeepCopyObject().(plan.Object)
		if err := send(http.MethodPatch, name, "", string(types.MergePatchType), w.Patch, reply); err != nil {
			return nil, err
		}
		return admit.Trim(reply), nil
	case admit.Evict:
		eviction := policyv1.Eviction{TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, ObjectMeta: metav1.ObjectMeta{Name: name}, DeleteOptions: deletion}
		return nil, send(http.MethodPost, name, "eviction", runtime.ContentTypeJSON, eviction, nil)
	case admit.Delete:
		return nil, send(http.MethodDelete, name, "", runtime.ContentTypeJSON, deletion, nil)
	default:
		object := w.Object.DeepCopyObject()
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{Group: k.group, Version: k.versions[0], Kind: k.name})
		return nil, send(http.MethodPost, "", "", runtime.ContentTypeJSON, object, nil)
	}
}
