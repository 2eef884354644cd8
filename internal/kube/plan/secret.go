package plan

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/headway-gateway/headway/internal/routes"
)

// A Secret is the outcome of reading one: a certificate, or why there is none. One that was not added is yet to be read.
type Secret struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	certificate routes.Certificate
	// Both end a sentence that starts with the Secret's name.
	problem, envoyProblem string
}

// NoSecret stands for a Secret that could not be had. The reason is a predicate, such as "does not exist".
func NoSecret(name Name, reason string) *Secret {
	return &Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, problem: reason}
}

// DeepCopyObject makes it a runtime.Object. The certificate never changes, and is shared.
func (s *Secret) DeepCopyObject() runtime.Object {
	c := *s
	return &c
}

func parseSecret(meta metav1.ObjectMeta, chain, key []byte) *Secret {
	s := &Secret{ObjectMeta: meta}
	if err := s.parse(chain, key); err != nil {
		return NoSecret(NameOf(s), "has no usable tls.crt and tls.key: "+strings.TrimPrefix(err.Error(), "tls: "))
	}
	return s
}

// parse writes the PEM afresh, since Go skips over things in it that Envoy refuses.
func (s *Secret) parse(chain, key []byte) error {
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return err
	}
	s.certificate = routes.Certificate{Name: NameOf(s).String(), Parsed: &pair}
	for i, der := range pair.Certificate {
		parsed, err := x509.ParseCertificate(der)
		if err != nil {
			return fmt.Errorf("certificate %d of the chain: %w", i+1, err)
		}
		if i == 0 {
			pair.Leaf = parsed
		}
		s.certificate.Chain = append(s.certificate.Chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	rsaKey, isRSA := pair.PrivateKey.(*rsa.PrivateKey)
	ecKey, isEC := pair.PrivateKey.(*ecdsa.PrivateKey)
	if isRSA && rsaKey.N.BitLen() < 1024 || isEC && ecKey.Params().BitSize < 256 {
		return fmt.Errorf("the %s key is too short for TLS", pair.Leaf.PublicKeyAlgorithm)
	}
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	s.certificate.Key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	if reason := envoyRefuses(&pair); reason != "" {
		s.envoyProblem = "cannot be loaded by Envoy: " + reason
	}
	return err
}

func envoyRefuses(pair *tls.Certificate) string {
	leaf := pair.Leaf
	has := func(id ...int) bool {
		return slices.ContainsFunc(leaf.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(asn1.ObjectIdentifier(id)) })
	}
	switch key := pair.PrivateKey.(type) {
	case *rsa.PrivateKey:
		if bits := key.N.BitLen(); bits < 2048 || bits > 8192 || len(key.Primes) != 2 {
			return "an RSA key must have from 2048 to 8192 bits, and two primes"
		}
	case *ecdsa.PrivateKey:
		if has(2, 5, 29, 15) && leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0 {
			return "its key usage leaves out digital signatures"
		}
	default:
		return "the key must be RSA or ECDSA"
	}
	switch {
	case has(1, 3, 6, 1, 5, 5, 7, 1, 24):
		return "it demands OCSP stapling"
	case leaf.Subject.CommonName == "" && len(leaf.DNSNames)+len(leaf.IPAddresses)+len(leaf.URIs) == 0:
		return "it has neither a common name nor an alternative name"
	}
	return ""
}
