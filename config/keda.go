package config

import (
	"crypto/x509"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// KEDA turns on an external scaler, which hands over the number of replicas of pools that have pods and no workload.
type KEDA struct {
	Listen string `yaml:"listen"`
	// Token, or a certificate from TLS.ClientCAFile, is needed unless Listen is on loopback or Anonymous is set.
	Token     string  `yaml:"token"`
	TLS       KEDATLS `yaml:"tls"`
	Anonymous bool    `yaml:"anonymous"`
}

// KEDATLS ends cleartext on keda.listen.
type KEDATLS struct {
	CertFile     string `yaml:"certFile"`
	KeyFile      string `yaml:"keyFile"`
	ClientCAFile string `yaml:"clientCAFile"`
}

func (c *Config) checkKEDA(k *checker) {
	s := c.KEDA
	if s.Listen == "" {
		k.require(s == KEDA{}, "keda", "needs listen")
		return
	}
	k.require(isHostPort(s.Listen), "keda.listen", "%q is not an address such as 127.0.0.1:9003", s.Listen)
	k.require(!slices.Contains([]string{c.Listen, c.Admin, c.Envoy.Listen}, s.Listen) || strings.HasSuffix(s.Listen, ":0"), "keda.listen", "must differ from listen, admin and envoy.listen")
	k.require(c.UsesKubernetes(), "keda", "needs a pool with pods")
	host, _, _ := net.SplitHostPort(s.Listen)
	address, _ := netip.ParseAddr(host)
	guarded := s.Token != "" || s.TLS.ClientCAFile != ""
	k.require(host == "localhost" || address.IsLoopback() || guarded || s.Anonymous, "keda.listen", "off loopback it needs keda.token or keda.tls.clientCAFile, or else keda.anonymous")
	k.require(!guarded || !s.Anonymous, "keda.anonymous", "cannot go with a token or clientCAFile")
	const shortestToken = 16
	k.require(s.Token == "" || len(s.Token) >= shortestToken, "keda.token", "must have at least %d characters", shortestToken)
	if s.TLS != (KEDATLS{}) {
		checkKeyPair(k, "keda.tls", s.TLS.CertFile, s.TLS.KeyFile)
	}
	if s.TLS.ClientCAFile != "" {
		pem, err := os.ReadFile(s.TLS.ClientCAFile)
		k.noError(err, "keda.tls.clientCAFile")
		k.require(x509.NewCertPool().AppendCertsFromPEM(pem), "keda.tls.clientCAFile", "holds no PEM certificate")
	}
}
