package config

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/headway-gateway/headway/internal/upstream"
	"github.com/headway-gateway/headway/router"
)

// A checker keeps the first problem that it is told of.
type checker struct{ first error }

func (k *checker) require(ok bool, field, format string, args ...any) {
	if !ok && k.first == nil {
		k.first = &fieldError{field: field, problem: fmt.Sprintf(format, args...)}
	}
}

func (k *checker) noError(err error, field string) { k.require(err == nil, field, "%v", err) }

// Validate returns the first problem with c. It reads the certificate files that c names.
func (c *Config) Validate() error {
	var k checker
	k.require(c.Version == Version, "version", "must be %d", Version)
	k.require(isHostPort(c.Listen), "listen", "%q is not an address such as 127.0.0.1:8080", c.Listen)
	k.require(isHostPort(c.Admin), "admin", "%q is not an address such as 127.0.0.1:9090", c.Admin)
	k.require(c.Admin != c.Listen || strings.HasSuffix(c.Admin, ":0"), "admin", "must differ from listen")
	k.require(c.StateDir != "", "stateDir", "must name a folder")
	_, err := router.ParsePolicy(c.Policy)
	k.noError(err, "policy")

	if c.TLS != (TLS{}) {
		k.require(c.TLS.CertFile != "" && c.TLS.KeyFile != "", "tls", "needs both certFile and keyFile")
		_, err := tls.LoadX509KeyPair(c.TLS.CertFile, c.TLS.KeyFile)
		k.noError(err, "tls")
	}
	c.checkPools(&k)
	for _, alias := range slices.Sorted(maps.Keys(c.Aliases)) {
		model := c.Aliases[alias]
		_, chained := c.Aliases[model]
		k.require(alias != "" && model != "", "aliases."+alias, "must map a name to a model")
		k.require(!chained, "aliases."+alias, "%q is an alias itself; name the model", model)
	}
	for i, origin := range c.CORS.Origins {
		u, err := url.Parse(origin)
		k.require(origin == "*" || err == nil && u.Host != "" && origin == u.Scheme+"://"+u.Host,
			fmt.Sprintf("cors.origins[%d]", i), `%q is not "*" or an origin such as https://app.example, with no path`, origin)
	}
	k.require(new(slog.Level).UnmarshalText([]byte(c.Log.Level)) == nil, "log.level", "must be debug, info, warn or error")
	k.require(c.Log.Format == "text" || c.Log.Format == "json", "log.format", "must be text or json")

	checkPositive(&k, "limits", c.Limits)
	checkPositive(&k, "timeouts", c.Timeouts, "ping", "drainDelay", "drain")
	checkPositive(&k, "health", c.Health)
	k.require(c.Limits.BodyMemory >= 4*c.Limits.Body, "limits.bodyMemory", "must be at least four times limits.body, which is %v", c.Limits.Body)
	return k.first
}

func (c *Config) checkPools(k *checker) {
	pools, backends := map[string]bool{}, map[string]string{}
	for i, pool := range c.Pools {
		field := fmt.Sprintf("pools[%d]", i)
		k.require(pool.Name != "", field, "needs a name")
		k.require(!pools[pool.Name], field+".name", "there is already a pool named %q", pool.Name)
		k.require(!slices.Contains(pool.Models, ""), field+".models", "has an empty name")
		pools[pool.Name] = true
		for j, backend := range pool.Backends {
			field := fmt.Sprintf("%s.backends[%d]", field, j)
			target, err := upstream.NewTarget(backend.URL, backend.Key, backend.CAFile)
			k.noError(err, field)
			k.require(backends[target.Name()] == "", field, "%s is already listed as %s", target.Name(), backends[target.Name()])
			backends[target.Name()] = field
		}
	}
}

func checkPositive(k *checker, section string, values any, mayBeZero ...string) {
	for field, value := range reflect.ValueOf(values).Fields() {
		key := field.Tag.Get("yaml")
		k.require(value.Int() >= 0, section+"."+key, "must not be negative")
		k.require(value.Int() > 0 || slices.Contains(mayBeZero, key), section+"."+key, "must be above zero")
	}
}

func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return err == nil
}
