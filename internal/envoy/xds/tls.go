package xds

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tls "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcher "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"github.com/zeebo/xxh3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headway-gateway/headway/internal/routes"
	"github.com/headway-gateway/headway/internal/upstream"
)

// systemRoots are this machine's. Envoy has none of its own, and Go does not give its pool away.
var systemRoots = sync.OnceValue(func() []byte {
	for _, path := range []string{os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"} {
		if pem, err := os.ReadFile(path); err == nil {
			return pem
		}
	}
	return nil
})

func (b *builder) tlsSocket(context checked) *core.TransportSocket {
	return &core.TransportSocket{Name: "envoy.transport_sockets.tls", ConfigType: &core.TransportSocket_TypedConfig{TypedConfig: b.pack(context)}}
}

// serverTLS keeps the certificates in secrets, so that a new one drains no connection.
func (b *builder) serverTLS(certificates []routes.Certificate) *core.TransportSocket {
	common := &tls.CommonTlsContext{AlpnProtocols: []string{"h2", "http/1.1"}}
	for _, c := range certificates {
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs, b.secret(&tls.Secret{
			Name: c.Name, Type: &tls.Secret_TlsCertificate{TlsCertificate: &tls.TlsCertificate{CertificateChain: inline(c.Chain), PrivateKey: inline(c.Key)}},
		}))
	}
	return b.tlsSocket(&tls.DownstreamTlsContext{CommonTlsContext: common})
}

func (b *builder) secret(secret *tls.Secret) *tls.SdsSecretConfig {
	b.add(secret)
	return &tls.SdsSecretConfig{Name: secret.GetName(), SdsConfig: fromADS()}
}

// clientTLS allows TLS 1.3, which Envoy by default does not.
func clientTLS(serverName string, protocols ...string) *tls.UpstreamTlsContext {
	context := &tls.UpstreamTlsContext{CommonTlsContext: &tls.CommonTlsContext{
		AlpnProtocols: protocols, TlsParams: &tls.TlsParameters{TlsMaximumProtocolVersion: tls.TlsParameters_TLSv1_3},
	}}
	if !isIP(serverName) {
		context.Sni = serverName
	}
	return context
}

// uncheckedTLS is for others' pickers, which sign their own certificates.
func (b *builder) uncheckedTLS() *core.TransportSocket { return b.tlsSocket(clientTLS("", "h2")) }

// matchTLS teaches the cluster to reach a target, and returns the metadata by which its endpoint asks for that.
func (b *builder) matchTLS(c *cluster.Cluster, target upstream.Target) *structpb.Struct {
	roots, serverName := target.CA, target.TLS.ServerName
	if roots == nil {
		roots = systemRoots()
	}
	if roots == nil && b.err == nil {
		b.err = fmt.Errorf("%s needs a caFile, since this machine's certificate authorities were not found", target.Name())
	}
	rootsName := fmt.Sprintf("roots:%x", xxh3.Hash(roots))
	name := serverName + " " + rootsName
	match := oneField("tls", structpb.NewStringValue(name))
	if slices.ContainsFunc(c.GetTransportSocketMatches(), func(m *cluster.Cluster_TransportSocketMatch) bool { return m.GetName() == name }) {
		return match
	}
	context := clientTLS(serverName)
	context.CommonTlsContext.ValidationContextType = &tls.CommonTlsContext_CombinedValidationContext{
		CombinedValidationContext: &tls.CommonTlsContext_CombinedCertificateValidationContext{
			DefaultValidationContext: expecting(serverName),
			ValidationContextSdsSecretConfig: b.secret(&tls.Secret{
				Name: rootsName, Type: &tls.Secret_ValidationContext{ValidationContext: &tls.CertificateValidationContext{TrustedCa: inline(roots)}},
			}),
		},
	}
	c.TransportSocketMatches = append(c.TransportSocketMatches, &cluster.Cluster_TransportSocketMatch{Name: name, Match: match, TransportSocket: b.tlsSocket(context)})
	return match
}

func expecting(serverName string) *tls.CertificateValidationContext {
	kind := tls.SubjectAltNameMatcher_DNS
	if isIP(serverName) {
		kind = tls.SubjectAltNameMatcher_IP_ADDRESS
	}
	return &tls.CertificateValidationContext{MatchTypedSubjectAltNames: []*tls.SubjectAltNameMatcher{{SanType: kind, Matcher: exactly(serverName)}}}
}

func exactly(text string) *matcher.StringMatcher {
	return &matcher.StringMatcher{MatchPattern: &matcher.StringMatcher_Exact{Exact: text}}
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}
