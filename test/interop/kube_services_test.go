//go:build interop

package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// A serviceProxy stands in for kube-proxy, for the tests' own connections, and for the cluster's DNS.
type serviceProxy struct{ services, slices cache.Store }

func startServiceProxy(c *cluster) *serviceProxy {
	p := &serviceProxy{
		c.follow(c.client.CoreV1().RESTClient(), "services", &corev1.Service{}, nil),
		c.follow(c.client.DiscoveryV1().RESTClient(), "endpointslices", &discoveryv1.EndpointSlice{}, nil),
	}
	socket, err := net.ListenPacket("udp", "127.0.0.1:53")
	must(c.t, err)
	context.AfterFunc(c.t.Context(), func() { _ = socket.Close() })
	go p.serveDNS(socket)
	return p
}

// serveDNS knows headless Services, as NAME.NAMESPACE.svc.
func (p *serviceProxy) serveDNS(socket net.PacketConn) {
	for packet := make([]byte, 1500); ; {
		size, asker, err := socket.ReadFrom(packet)
		var m dnsmessage.Message
		if err != nil {
			return
		} else if m.Unpack(packet[:size]) != nil || len(m.Questions) != 1 {
			continue
		}
		q := m.Questions[0]
		m.Response, m.Authoritative, m.Additionals = true, true, nil
		for _, item := range p.services.List() {
			if s := item.(*corev1.Service); q.Type == dnsmessage.TypeA && s.Spec.ClusterIP == corev1.ClusterIPNone && q.Name.String() == s.Name+"."+s.Namespace+".svc." {
				for _, address := range p.endpoints(s, s.Spec.Ports[0].Name) {
					m.Answers = append(m.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: netip.MustParseAddrPort(address).Addr().As4()},
					})
				}
			}
		}
		if reply, err := m.Pack(); err == nil {
			_, _ = socket.WriteTo(reply, asker) // The asker tries again.
		}
	}
}

// dialService connects to a ready endpoint behind a cluster IP and port.
func (p *serviceProxy) dialService(ctx context.Context, address string) (net.Conn, error) {
	var ready []string
	for _, item := range p.services.List() {
		service := item.(*corev1.Service)
		for _, port := range service.Spec.Ports {
			if address == net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(port.Port)) {
				ready = p.endpoints(service, port.Name)
			}
		}
	}
	if len(ready) == 0 {
		return nil, fmt.Errorf("%s is no Service with a ready endpoint", address)
	}
	return (&net.Dialer{}).DialContext(ctx, "tcp", ready[rand.IntN(len(ready))])
}

func (p *serviceProxy) endpoints(service *corev1.Service, portName string) (ready []string) {
	for _, item := range p.slices.List() {
		slice := item.(*discoveryv1.EndpointSlice)
		for _, port := range slice.Ports {
			for _, endpoint := range slice.Endpoints {
				if metav1.IsControlledBy(slice, service) && *port.Name == portName && *endpoint.Conditions.Ready {
					ready = append(ready, net.JoinHostPort(endpoint.Addresses[0], fmt.Sprint(*port.Port)))
				}
			}
		}
	}
	return ready
}

func (n namespace) clusterIP(t *testing.T, service string) string {
	t.Helper()
	found, err := n.client.CoreV1().Services(n.name).Get(t.Context(), service, metav1.GetOptions{})
	must(t, err)
	return found.Spec.ClusterIP
}
