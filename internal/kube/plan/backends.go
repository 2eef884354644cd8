package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	inference "sigs.k8s.io/gateway-api-inference-extension/api/v1"
	gw "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/headway-gateway/headway/internal/routes"
)

// A target is what a backendRef leads to. With a fault, its share of requests gets status 500.
type target struct {
	fault   *fault
	pool    *inference.InferencePool
	service servicePort
}

type servicePort struct {
	*corev1.Service
	port corev1.ServicePort
}

func (s servicePort) String() string { return fmt.Sprintf("%s:%d", NameOf(s), s.port.Port) }

func (s servicePort) protocol() string { return strings.ToLower(or(s.port.AppProtocol, "http")) }

func (b *builder) resolve(route *gw.HTTPRoute, ref gw.BackendObjectReference) target {
	group, kind, name := or(ref.Group, ""), or(ref.Kind, serviceKind), referent(route.Namespace, ref.Namespace, ref.Name)
	isPool := group == inference.GroupName && kind == poolKind
	if !isPool && (group != "" || kind != serviceKind) {
		return target{fault: faultf(gw.RouteReasonInvalidKind, "%s of group %q is not supported: name a Service, or an InferencePool of group %s", kind, group, inference.GroupName)}
	}
	if denied := b.permit(routeKind, route.Namespace, group, kind, name); denied != nil {
		return target{fault: denied}
	}
	if isPool {
		return b.resolvePool(name)
	}
	service, missing := b.servicePort(gw.RouteReasonBackendNotFound, name, or(ref.Port, 0))
	switch protocol := service.protocol(); {
	case missing != nil:
		return target{fault: missing}
	case protocol == h2c && !b.envoy():
		return target{fault: faultf(gw.RouteReasonUnsupportedProtocol, "Service %s has appProtocol %s, which needs %s", service, h2c, useEnvoy)}
	case protocol != h2c && protocol != "http":
		return target{fault: faultf(gw.RouteReasonUnsupportedProtocol, "Service %s has appProtocol %q, which is not supported", service, protocol)}
	}
	return target{service: service}
}

const useEnvoy = "kubernetes.gateway.dataPlane: envoy"

func (b *builder) resolvePool(name Name) target {
	t := target{pool: b.pools[name]}
	if t.pool == nil {
		return target{fault: faultf(gw.RouteReasonBackendNotFound, "InferencePool %s does not exist", name)}
	}
	var missing *fault
	if t.service, missing = b.pickerOf(t.pool); missing != nil {
		t.fault = faultf(gw.RouteReasonBackendNotFound, "InferencePool %s has no picker: %s", name, missing.message)
	} else if unfit := b.unsupportedPool(t.pool); unfit != nil {
		t.fault = faultf(gw.RouteReasonUnsupportedProtocol, "InferencePool %s is not accepted: %s", name, unfit.message)
	}
	return t
}

func (b *builder) picksFor(pool *inference.InferencePool) bool {
	return pool.Spec.EndpointPickerRef == nil || b.namesOurPicker(pool)
}

// pickerOf finds a pool's picker, unless that is this gateway.
func (b *builder) pickerOf(pool *inference.InferencePool) (servicePort, *fault) {
	const reason = gw.RouteConditionReason(inference.InferencePoolReasonInvalidExtensionRef)
	switch ref := pool.Spec.EndpointPickerRef; {
	case b.picksFor(pool):
		return servicePort{}, nil
	case !isService(ref):
		return servicePort{}, faultf(reason, "endpointPickerRef must name a Service, not a %s of group %q", ref.Kind, or(ref.Group, ""))
	default:
		return b.servicePort(reason, Name{Namespace: pool.Namespace, Name: string(ref.Name)}, int32(or(ref.Port, inference.Port{}).Number))
	}
}

func (b *builder) unsupportedPool(pool *inference.InferencePool) *fault {
	const reason = inference.InferencePoolReasonNotSupportedByParent
	switch own := b.picksFor(pool); {
	case own && pool.Spec.AppProtocol == inference.AppProtocolH2C:
		return faultf(reason, "appProtocol %s needs another picker, and %s", h2c, useEnvoy)
	case !own && !b.envoy():
		return faultf(reason, "Only Envoy can ask another picker: set %s, or remove endpointPickerRef to let this gateway pick", useEnvoy)
	}
	return nil
}

func (b *builder) service(name Name) *corev1.Service {
	put(&b.plan.lookedServices, name, true)
	return b.services[name]
}

func (b *builder) servicePort(reason gw.RouteConditionReason, name Name, number int32) (servicePort, *fault) {
	service := b.service(name)
	switch {
	case service == nil:
		return servicePort{}, faultf(reason, "Service %s does not exist", name)
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		return servicePort{}, faultf(reason, "Service %s is of type ExternalName, which is not supported", name)
	}
	for _, port := range service.Spec.Ports {
		if port.Port == number && cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			return servicePort{service, port}, nil
		}
	}
	return servicePort{}, faultf(reason, "Service %s has no TCP port %d", name, number)
}

// use puts what a target needs into the table. The backend has no weight yet.
func (b *builder) use(t target) (backend routes.Backend) {
	if t.fault != nil {
		return backend
	}
	if t.pool == nil {
		backend.Service = b.addService("service/"+t.service.String(), func() routes.Service {
			return routes.Service{Endpoints: b.endpoints(t.service), HTTP2: t.service.protocol() == h2c}
		})
		return backend
	}
	name, ref := NameOf(t.pool).String(), t.pool.Spec.EndpointPickerRef
	backend.FailOpen = ref == nil || ref.FailureMode == inference.EndpointPickerFailOpen
	if b.picksFor(t.pool) {
		b.addPool(name, t.pool)
		backend.Pool = name
		return backend
	}
	backend.Picker = b.addService("picker/"+t.service.String(), func() routes.Service {
		return routes.Service{Endpoints: b.endpoints(t.service), HTTP2: true, TLS: t.service.protocol() != h2c}
	})
	backend.Service = b.addService("pods/"+name, func() routes.Service {
		pods := routes.Service{HTTP2: t.pool.Spec.AppProtocol == inference.AppProtocolH2C}
		for _, member := range b.membersOf(t.pool) {
			if member.Ready && !member.Terminating {
				pods.Endpoints = append(pods.Endpoints, member.Address)
			}
		}
		return pods
	})
	return backend
}

func (b *builder) addService(name string, build func() routes.Service) string {
	if _, found := b.plan.Table.Services[name]; !found {
		put(&b.plan.Table.Services, name, build())
	}
	return name
}

func (b *builder) endpoints(s servicePort) (found []netip.AddrPort) {
	for _, slice := range b.slices[NameOf(s)] {
		for _, port := range slice.Ports {
			if or(port.Name, "") != s.port.Name {
				continue
			}
			for _, endpoint := range slice.Endpoints {
				if address, ok := AddressOf(endpoint.Addresses[0], int(or(port.Port, 0))); ok {
					found = append(found, address)
				}
			}
		}
	}
	// A dual-stack Service lists each pod twice.
	wants6 := len(s.Spec.IPFamilies) > 0 && s.Spec.IPFamilies[0] == corev1.IPv6Protocol
	if slices.ContainsFunc(found, func(a netip.AddrPort) bool { return a.Addr().Is6() == wants6 }) {
		found = slices.DeleteFunc(found, func(a netip.AddrPort) bool { return a.Addr().Is6() != wants6 })
	}
	slices.SortFunc(found, netip.AddrPort.Compare)
	return slices.Compact(found)
}
