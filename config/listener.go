package config

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"os"
	"strings"
)

const shortestToken = 16

// MutualTLS ends cleartext on a gRPC listener. With ClientCAFile, it checks callers too.
type MutualTLS struct {
	CertFile     string `yaml:"certFile"`
	KeyFile      string `yaml:"keyFile"`
	ClientCAFile string `yaml:"clientCAFile"`
}

func (t MutualTLS) check(k *checker, field string) {
	if t != (MutualTLS{}) {
		checkKeyPair(k, field, t.CertFile, t.KeyFile)
	}
	if t.ClientCAFile != "" {
		pem, err := os.ReadFile(t.ClientCAFile)
		k.noError(err, field+".clientCAFile")
		k.require(x509.NewCertPool().AppendCertsFromPEM(pem), field+".clientCAFile", "holds no PEM certificate")
	}
}

func checkKeyPair(k *checker, field, certFile, keyFile string) {
	k.require(certFile != "" && keyFile != "", field, "needs both certFile and keyFile")
	if _, err := tls.LoadX509KeyPair(certFile, keyFile); err != nil {
		k.require(false, field, "%s", strings.TrimPrefix(err.Error(), "tls: "))
	}
}

func isLoopback(listen string) bool {
	host, _, _ := net.SplitHostPort(listen)
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}
