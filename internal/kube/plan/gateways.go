package plan

import (
	"cmp"
	"net/netip"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	gw "sigs.k8s.io/gateway-api/apis/v1"
)

type gateway struct {
	*gw.Gateway
	// refused keeps all of its listeners out of the table.
	refused   *fault
	listeners []*listener
}

func (b *builder) isOurs(class *gw.GatewayClass) bool {
	return class != nil && string(class.Spec.ControllerName) == b.Gateway.ControllerName
}

func refuseClass(class *gw.GatewayClass) *fault {
	if class.Spec.ParametersRef != nil {
		return faultf(gw.GatewayClassReasonInvalidParameters, "GatewayClass %s has a parametersRef, which is not supported", class.Name)
	}
	return nil
}

// readClasses claims no supportedFeatures: the least of them, HTTPRoute, takes in filters.
func (b *builder) readClasses() {
	for _, class := range oldestFirst(b.classes) {
		if b.isOurs(class) {
			b.plan.statuses = append(b.plan.statuses, classStatus{class, conditions{positive(gw.GatewayClassConditionStatusAccepted, refuseClass(class))}})
		}
	}
}

func (b *builder) readGateways() (all []*gateway) {
	for _, object := range oldestFirst(b.gateways) {
		class := b.classes[Name{Name: string(object.Spec.GatewayClassName)}]
		if !b.isOurs(class) {
			continue
		}
		g := &gateway{Gateway: object, refused: cmp.Or(refuseClass(class), refuseGateway(object.Spec))}
		for _, spec := range object.Spec.Listeners {
			g.listeners = append(g.listeners, b.readListener(g, spec))
		}
		b.claimPorts(g)
		put(&b.ours, NameOf(g), g)
		all = append(all, g)
	}
	return all
}

func refuseGateway(spec gw.GatewaySpec) *fault {
	infrastructure, tls := or(spec.Infrastructure, gw.GatewayInfrastructure{}), or(spec.TLS, gw.GatewayTLSConfig{})
	listenerSets := or(or(spec.AllowedListeners, gw.AllowedListeners{}).Namespaces, gw.ListenerNamespaces{})
	reason, field := gw.GatewayReasonInvalid, ""
	switch {
	case len(spec.Addresses) > 0:
		reason, field = gw.GatewayReasonUnsupportedAddress, "addresses"
	case infrastructure.ParametersRef != nil:
		reason, field = gw.GatewayReasonInvalidParameters, "infrastructure.parametersRef"
	case len(infrastructure.Labels)+len(infrastructure.Annotations) > 0:
		field = "infrastructure"
	case tls.Frontend != nil:
		field = "tls.frontend"
	case tls.Backend != nil:
		field = "tls.backend"
	case or(listenerSets.From, gw.NamespacesFromNone) != gw.NamespacesFromNone:
		field = "allowedListeners"
	case cmp.Or(spec.DefaultScope, gw.GatewayDefaultScopeNone) != gw.GatewayDefaultScopeNone:
		field = "defaultScope"
	default:
		return nil
	}
	return faultf(reason, "spec.%s is not supported", field)
}

func (b *builder) reportGateway(g *gateway) {
	wanted := gatewayStatus{gateway: g.Gateway}
	var valid, invalid []string
	var unserved *fault
	served := false
	for _, l := range g.listeners {
		if l.waiting {
			return // The status stays as it is for the moment that reading a Secret takes.
		}
		if l.invalid() != nil {
			invalid = append(invalid, string(l.Name))
		} else {
			valid = append(valid, string(l.Name))
		}
		problem := b.unprogrammed(l)
		if served = served || problem == nil; problem != nil && (unserved == nil || l.invalid() == nil) {
			unserved = faultf(problem.reason, "No listener is served. %s: %s", l.Name, problem.message)
		}
		wanted.listeners = append(wanted.listeners, b.listenerStatus(l))
	}

	accepted := positive(gw.GatewayConditionAccepted, g.refused)
	if g.refused == nil && len(invalid) > 0 {
		accepted = positive(gw.GatewayConditionAccepted, faultf(gw.GatewayReasonListenersNotValid,
			"Listeners that are not valid: %s. Valid: %s", strings.Join(invalid, ", "), cmp.Or(strings.Join(valid, ", "), "none")))
		if len(valid) > 0 {
			accepted.Status = metav1.ConditionTrue
		}
	}
	if accepted.Status == metav1.ConditionTrue {
		wanted.addresses = b.addresses()
	}
	switch {
	case g.refused != nil:
		unserved = faultf(gw.GatewayReasonInvalid, "%s", g.refused.message)
	case served && len(wanted.addresses) == 0:
		unserved = faultf(gw.GatewayReasonAddressNotAssigned, "There is no address: kubernetes.gateway.service must name a Service with a load balancer or a cluster IP")
	case served:
		unserved = nil
	}
	wanted.conditions = conditions{accepted, positive(gw.GatewayConditionProgrammed, unserved)}
	b.plan.statuses = append(b.plan.statuses, wanted)
}

func (b *builder) gatewayService() Name {
	return Name{Namespace: b.Namespace, Name: b.Gateway.Service}
}

func (b *builder) addresses() (found []gw.GatewayStatusAddress) {
	const most = 16
	offer := func(value string) {
		kind := gw.IPAddressType
		if ip, err := netip.ParseAddr(value); err != nil || ip.Zone() != "" {
			kind, value = gw.HostnameAddressType, strings.ToLower(value)
		}
		if len(found) < most && (kind == gw.IPAddressType || len(validation.IsDNS1123Subdomain(value)) == 0) {
			found = append(found, gw.GatewayStatusAddress{Type: &kind, Value: value})
		}
	}
	if b.Gateway.Service == "" {
		offer(b.Address)
	} else if service := b.service(b.gatewayService()); service != nil {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			offer(cmp.Or(ingress.IP, ingress.Hostname))
		}
		if len(found) == 0 && service.Spec.ClusterIP != "None" {
			offer(service.Spec.ClusterIP)
		}
	}
	return found
}
