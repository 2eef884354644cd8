package config

import (
	"slices"
	"strings"
)

// KEDA turns on an external scaler, which hands over the number of replicas of pools that have pods and no workload.
type KEDA struct {
	Listen string `yaml:"listen"`
	// Token, or a certificate from TLS.ClientCAFile, is needed unless Listen is on loopback or Anonymous is set.
	Token     string    `yaml:"token"`
	TLS       MutualTLS `yaml:"tls"`
	Anonymous bool      `yaml:"anonymous"`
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
	guarded := s.Token != "" || s.TLS.ClientCAFile != ""
	k.require(isLoopback(s.Listen) || guarded || s.Anonymous, "keda.listen", "off loopback it needs keda.token or keda.tls.clientCAFile, or else keda.anonymous")
	k.require(!guarded || !s.Anonymous, "keda.anonymous", "cannot go with a token or clientCAFile")
	k.require(s.Token == "" || len(s.Token) >= shortestToken, "keda.token", "must have at least %d characters", shortestToken)
	s.TLS.check(k, "keda.tls")
}
