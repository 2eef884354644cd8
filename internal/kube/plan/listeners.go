package plan

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	gw "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/headway-gateway/headway/internal/routes"
)

// mostSecrets bounds the watches, of which each Secret takes one.
const mostSecrets = 1000

type listener struct {
	gw.Listener
	gateway  *gateway
	hostname string
	// number is the port to open.
	number      int
	secure      bool
	takesRoutes bool
	// namespaces is set if routes are allowed by their namespace's labels.
	namespaces labels.Selector

	refused, conflict, unresolved *fault
	certificates                  []routes.Certificate
	// waiting says that one of its Secrets is yet to be read.
	waiting bool

	// attached holds routes, oldest first, by the hostnames that they share with the listener.
	attached map[string][]*route
	accepted int32
}

func (b *builder) readListener(g *gateway, spec gw.Listener) *listener {
	l := &listener{Listener: spec, gateway: g, hostname: string(or(spec.Hostname, "")), secure: spec.Protocol == gw.HTTPSProtocolType}
	if !l.secure && spec.Protocol != gw.HTTPProtocolType {
		l.refused = faultf(gw.ListenerReasonUnsupportedProtocol, "Protocol %s is not supported: use HTTP or HTTPS", spec.Protocol)
		return l
	}
	l.number, l.refused = b.portFor(spec.Port)
	tls := or(spec.TLS, gw.ListenerTLSConfig{})
	if len(tls.Options) > 0 || or(tls.Mode, gw.TLSModeTerminate) != gw.TLSModeTerminate {
		l.refused = faultf(gw.ListenerReasonUnsupportedValue, "TLS is supported only in mode Terminate, and without options")
	}
	if l.secure {
		b.readCertificates(l, tls.CertificateRefs)
	}
	l.readAllowedRoutes()
	return l
}

func (b *builder) portFor(port gw.PortNumber) (int, *fault) {
	const reason = gw.RouteConditionReason(gw.ListenerReasonPortUnavailable)
	number := int(port)
	if b.Gateway.Service != "" {
		service, missing := b.servicePort(reason, b.gatewayService(), port)
		switch {
		case missing != nil:
			return 0, missing
		case service.port.TargetPort.Type == intstr.String:
			return 0, faultf(reason, "Service %s has a targetPort that is not a number", service)
		}
		number = cmp.Or(service.port.TargetPort.IntValue(), number)
	}
	if key, taken := b.Reserved[number]; taken {
		return 0, faultf(reason, "Port %d is taken by the gateway's own setting %s", number, key)
	}
	return number, nil
}

func (l *listener) allowedNamespaces() gw.RouteNamespaces {
	return or(or(l.AllowedRoutes, gw.AllowedRoutes{}).Namespaces, gw.RouteNamespaces{})
}

func (l *listener) readAllowedRoutes() {
	kinds := or(l.AllowedRoutes, gw.AllowedRoutes{}).Kinds
	l.takesRoutes = len(kinds) == 0
	for _, kind := range kinds {
		if group := or(kind.Group, gw.GroupName); group == gw.GroupName && kind.Kind == routeKind {
			l.takesRoutes = true
		} else {
			l.unresolved = cmp.Or(l.unresolved, faultf(gw.ListenerReasonInvalidRouteKinds, "%s of group %q is not supported: only HTTPRoute is", kind.Kind, group))
		}
	}
	if allowed := l.allowedNamespaces(); or(allowed.From, "") == gw.NamespacesFromSelector {
		var err error
		if l.namespaces, err = metav1.LabelSelectorAsSelector(allowed.Selector); err != nil || allowed.Selector == nil {
			l.namespaces = labels.Nothing()
			l.refused = cmp.Or(l.refused, faultf(gw.ListenerReasonUnsupportedValue, "allowedRoutes.namespaces.selector is missing or malformed"))
		}
	}
}

func (b *builder) allows(l *listener, namespace string) bool {
	if !l.takesRoutes {
		return false
	}
	if l.namespaces != nil {
		object := b.namespaces[Name{Name: namespace}]
		return object != nil && l.namespaces.Matches(labels.Set(object.Labels))
	}
	from := or(l.allowedNamespaces().From, gw.NamespacesFromSame)
	return from == gw.NamespacesFromAll || from == gw.NamespacesFromSame && namespace == l.gateway.Namespace
}

// readCertificates keeps the good ones, so that a listener outlives the loss of one among several.
func (b *builder) readCertificates(l *listener, refs []gw.SecretObjectReference) {
	if len(refs) == 0 {
		l.unresolved = faultf(gw.ListenerReasonInvalidCertificateRef, "HTTPS needs tls.certificateRefs")
	}
	for _, ref := range refs {
		secret, problem := b.secret(l.gateway.Namespace, ref)
		switch {
		case problem != nil:
			l.unresolved = cmp.Or(l.unresolved, problem)
		case secret == nil:
			l.waiting, b.plan.Waiting = true, true
		case !slices.ContainsFunc(l.certificates, func(c routes.Certificate) bool { return c.Name == secret.certificate.Name }):
			l.certificates = append(l.certificates, secret.certificate)
		}
	}
	if port := b.previous.Port(l.number); l.waiting && len(l.certificates) == 0 && port != nil {
		if before := port.Listener(l.hostname); before != nil && before.Hostname == l.hostname {
			l.certificates = before.Certificates
		}
	}
}

// secret returns neither result for a Secret that is yet to be read.
func (b *builder) secret(namespace string, ref gw.SecretObjectReference) (*Secret, *fault) {
	const reason = gw.ListenerReasonInvalidCertificateRef
	group, kind, name := or(ref.Group, ""), or(ref.Kind, "Secret"), referent(namespace, ref.Namespace, ref.Name)
	switch denied := b.permit(gatewayKind, namespace, group, kind, name); {
	case denied != nil:
		return nil, denied
	case group != "" || kind != "Secret":
		return nil, faultf(reason, "%s of group %q is not supported: name a Secret", kind, group)
	case !b.plan.Secrets[name] && len(b.plan.Secrets) == mostSecrets:
		return nil, faultf(reason, "Secret %s is not read, since listeners already name %d", name, mostSecrets)
	}
	put(&b.plan.Secrets, name, true)
	switch secret := b.secrets[name]; {
	case secret == nil:
		return nil, nil
	case secret.problem != "" || b.envoy() && secret.envoyProblem != "":
		return nil, faultf(reason, "Secret %s %s", name, cmp.Or(secret.problem, secret.envoyProblem))
	default:
		return secret, nil
	}
}

// claimPorts settles conflicts: within a Gateway no listener wins, and between two the older does. A claim needs no
// certificate, so that a lapse in one does not hand the hostname to another Gateway.
func (b *builder) claimPorts(g *gateway) {
	for _, l := range g.listeners {
		l.conflict = cmp.Or(l.conflictWith(g.listeners), l.conflictWith(b.ports[l.number]))
	}
	for _, l := range g.listeners {
		if cmp.Or(g.refused, l.refused, l.conflict) == nil {
			add(&b.ports, l.number, l)
		}
	}
}

func (l *listener) conflictWith(others []*listener) (found *fault) {
	for _, other := range others {
		switch {
		case other == l || other.number != l.number || cmp.Or(l.refused, other.refused) != nil:
		case other.secure != l.secure:
			return faultf(gw.ListenerReasonProtocolConflict, "Listener %s of Gateway %s has this port for %s", other.Name, NameOf(other.gateway), other.Protocol)
		case other.hostname == l.hostname:
			found = faultf(gw.ListenerReasonHostnameConflict, "Listener %s of Gateway %s has the same port and hostname", other.Name, NameOf(other.gateway))
		}
	}
	return found
}

// invalid says why a listener is not in the table.
func (l *listener) invalid() *fault {
	if problem := cmp.Or(l.gateway.refused, l.refused, l.conflict); problem != nil || !l.secure || len(l.certificates) > 0 {
		return problem
	}
	return cmp.Or(l.unresolved, faultf(gw.ListenerReasonPending, "Its Secret is yet to be read"))
}

func (b *builder) unprogrammed(l *listener) *fault {
	if problem := l.invalid(); problem != nil {
		return faultf(gw.ListenerReasonInvalid, "%s", problem.message)
	}
	if problem, found := b.PortProblems[l.number]; found {
		return faultf(gw.ListenerReasonPending, "%s", problem)
	}
	return nil
}

func (b *builder) listenerStatus(l *listener) gw.ListenerStatus {
	conflicted := metav1.Condition{Type: string(gw.ListenerConditionConflicted), Status: metav1.ConditionFalse, Reason: string(gw.ListenerReasonNoConflicts)}
	if l.conflict != nil {
		conflicted = negative(gw.ListenerConditionConflicted, l.conflict)
	}
	status := gw.ListenerStatus{Name: l.Name, AttachedRoutes: l.accepted, SupportedKinds: []gw.RouteGroupKind{}, Conditions: conditions{
		positive(gw.ListenerConditionAccepted, cmp.Or(l.refused, l.conflict)), positive(gw.ListenerConditionProgrammed, b.unprogrammed(l)),
		positive(gw.ListenerConditionResolvedRefs, l.unresolved), conflicted,
	}}
	if l.takesRoutes {
		status.SupportedKinds = []gw.RouteGroupKind{{Group: new(gw.Group(gw.GroupName)), Kind: routeKind}}
	}
	overlaps := func(other *listener) bool {
		_, shared := intersect(l.hostname, other.hostname)
		return other != l && shared
	}
	if peers := b.ports[l.number]; l.secure && slices.Contains(peers, l) && slices.ContainsFunc(peers, overlaps) {
		status.Conditions = append(status.Conditions, negative(gw.ListenerConditionOverlappingTLSConfig,
			faultf(gw.ListenerReasonOverlappingHostnames, "Another listener's hostname overlaps; a request on that one's connection gets status 421")))
	}
	return status
}
