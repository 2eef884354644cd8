package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	inference "sigs.k8s.io/gateway-api-inference-extension/api/v1"
	gw "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

// DrainingAnnotation keeps new requests from a pod, as its deletion would, while it is "true".
const DrainingAnnotation = "headway-gateway.github.io/draining"

// A Name is an object's namespace and name.
type Name = types.NamespacedName

// An Object is one of a cluster's.
type Object interface {
	metav1.Object
	runtime.Object
}

// NameOf returns an object's Name.
func NameOf(object metav1.Object) Name {
	return Name{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Objects is what is known of a cluster. Nothing here changes an object that was added.
type Objects struct {
	// PoolsUnread says that InferencePools are yet to be listed, as after a reload that first names one.
	PoolsUnread bool

	classes    map[Name]*gw.GatewayClass
	gateways   map[Name]*gw.Gateway
	routes     map[Name]*gw.HTTPRoute
	pools      map[Name]*inference.InferencePool
	services   map[Name]*corev1.Service
	secrets    map[Name]*Secret
	namespaces map[Name]*corev1.Namespace
	// slices are by their Service, and the rest by namespace.
	slices     map[Name][]*discoveryv1.EndpointSlice
	pods       map[string][]*corev1.Pod
	grants     map[string][]*gw.ReferenceGrant
	objectives map[string][]*Objective
}

// Add takes in what Trim returned.
func (o *Objects) Add(object Object) {
	name := NameOf(object)
	switch object := object.(type) {
	case *gw.GatewayClass:
		put(&o.classes, name, object)
	case *gw.Gateway:
		put(&o.gateways, name, object)
	case *gw.HTTPRoute:
		put(&o.routes, name, object)
	case *inference.InferencePool:
		put(&o.pools, name, object)
	case *corev1.Service:
		put(&o.services, name, object)
	case *Secret:
		put(&o.secrets, name, object)
	case *corev1.Namespace:
		put(&o.namespaces, name, object)
	case *discoveryv1.EndpointSlice:
		add(&o.slices, serviceOf(object), object)
	case *corev1.Pod:
		add(&o.pods, name.Namespace, object)
	case *gw.ReferenceGrant:
		add(&o.grants, name.Namespace, object)
	case *Objective:
		add(&o.objectives, name.Namespace, object)
	}
}

// Trim returns what matters of an object, so that two versions which mean the same are equal. It may change its
// argument, and changes nothing the second time.
func Trim(object Object) Object {
	meta := metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName()}
	switch o := object.(type) {
	case *corev1.Pod:
		meta.Labels = o.Labels
		if o.DeletionTimestamp != nil || o.Annotations[DrainingAnnotation] == "true" {
			meta.DeletionTimestamp = &metav1.Time{}
		}
		pod := &corev1.Pod{ObjectMeta: meta}
		if o.Status.Phase != corev1.PodSucceeded && o.Status.Phase != corev1.PodFailed {
			pod.Status.PodIP = o.Status.PodIP
		}
		if _, from := optin.Hold(o); !from.IsZero() {
			pod.Status.StartTime = &metav1.Time{Time: from}
		}
		if isReady(o) {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		return pod
	case *corev1.Service:
		return &corev1.Service{ObjectMeta: meta, Status: corev1.ServiceStatus{LoadBalancer: o.Status.LoadBalancer},
			Spec: corev1.ServiceSpec{Type: o.Spec.Type, Ports: o.Spec.Ports, ClusterIP: o.Spec.ClusterIP, IPFamilies: o.Spec.IPFamilies}}
	case *discoveryv1.EndpointSlice:
		meta.Labels = map[string]string{discoveryv1.LabelServiceName: serviceOf(o).Name}
		slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, Ports: o.Ports}
		for _, endpoint := range o.Endpoints {
			// An endpoint's further addresses have no defined meaning.
			if or(endpoint.Conditions.Ready, true) && len(endpoint.Addresses) > 0 {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: endpoint.Addresses[:1]})
			}
		}
		return slice
	case *corev1.Namespace:
		meta.Labels = o.Labels
		return &corev1.Namespace{ObjectMeta: meta}
	case *corev1.Secret:
		return parseSecret(meta, o.Data[corev1.TLSCertKey], o.Data[corev1.TLSPrivateKeyKey])
	case *gw.ReferenceGrant:
		return &gw.ReferenceGrant{ObjectMeta: meta, Spec: o.Spec}
	case *Objective:
		return &Objective{ObjectMeta: meta, Spec: o.Spec}
	}
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{}) // Only some replies carry it.
	object.SetManagedFields(nil)
	object.SetAnnotations(nil)
	return object
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func serviceOf(slice *discoveryv1.EndpointSlice) Name {
	return Name{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

// oldestFirst is the order in which Gateway API settles ties.
func oldestFirst[T Object](objects map[Name]T) []T {
	return slices.SortedFunc(maps.Values(objects), func(a, b T) int {
		if order := a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time); order != 0 {
			return order
		}
		return strings.Compare(NameOf(a).String(), NameOf(b).String())
	})
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func add[K comparable, V any](m *map[K][]V, key K, value V) {
	put(m, key, append((*m)[key], value))
}

// or reads an optional field.
func or[T any](field *T, otherwise T) T {
	return *cmp.Or(field, &otherwise)
}

// RefusedFrom returns what optin.Hold said of a pod that has been trimmed. Trim keeps it in place of the start time.
func RefusedFrom(pod *corev1.Pod) time.Time {
	if pod.Status.StartTime == nil {
		return time.Time{}
	}
	return pod.Status.StartTime.Time
}
