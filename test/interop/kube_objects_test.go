//go:build interop

package interop

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A namespace is where one test keeps its objects.
type namespace struct {
	*cluster
	name string
}

// newNamespace's pods are stopped when the test ends.
func (c *cluster) newNamespace(t *testing.T, name string) namespace {
	t.Helper()
	n := namespace{c, name}
	n.apply(t, fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {name: %s}", name))
	t.Cleanup(func() {
		if t.Failed() {
			c.showLogs(t, name)
		}
		n.kubectl(t, "delete", "deployments", "--all", "--wait=false")
	})
	return n
}

func (n namespace) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return n.cluster.kubectl(t, append([]string{"--namespace", n.name}, args...)...)
}

func (n namespace) apply(t *testing.T, manifests ...string) {
	t.Helper()
	n.run(t, strings.Join(manifests, "\n---\n"), "kubectl", "apply", "--namespace", n.name, "--filename", "-")
}

// manifest reads a file, and replaces in it each old with its new.
func manifest(t *testing.T, path string, oldAndNew ...string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return strings.NewReplacer(oldAndNew...).Replace(string(text))
}

// engines is a Deployment of mock engines, and a Service whose port 80 leads to their first.
func engines(app string, replicas int, ports ...int) string {
	var list []string
	for _, port := range ports {
		list = append(list, fmt.Sprintf("{containerPort: %d}", port))
	}
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: engine, image: mock, ports: [%[3]s]}]}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {selector: {app: %[1]s}, ports: [{port: 80, targetPort: %[4]d}]}`, app, replicas, strings.Join(list, ", "), ports[0])
}

type objectStatus struct {
	Conditions []metav1.Condition
	Addresses  []struct{ Value string }
	Listeners  []struct {
		Name       string
		Conditions []metav1.Condition
	}
	Parents []struct {
		ParentRef  struct{ Name string }
		Conditions []metav1.Condition
	}
}

// status reads that of an object of the Gateway API or an InferencePool, named as in "gateways/NAME".
func (n namespace) status(t *testing.T, object string) (status objectStatus, generation int64, err error) {
	resource, name, _ := strings.Cut(object, "/")
	kind := schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: resource}
	switch resource {
	case "inferencepools":
		kind.Group = "inference.networking.k8s.io"
	case "gatewayclasses":
		n.name = ""
	}
	found, err := n.dynamic.Resource(kind).Namespace(n.name).Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return status, 0, err
	}
	text, err := json.Marshal(found.Object["status"])
	must(t, err)
	return status, found.GetGeneration(), json.Unmarshal(text, &status)
}

// awaitConditions waits until an object's present generation has conditions that begin with each of want.
// They are written "Type=Status Reason", after "NAME: " if they are a listener's or a parent's.
func (n namespace) awaitConditions(t *testing.T, object string, want ...string) (status objectStatus) {
	t.Helper()
	eventually(t, func() (err error) {
		var generation int64
		if status, generation, err = n.status(t, object); err != nil {
			return err
		}
		var got []string
		add := func(prefix string, conditions []metav1.Condition) {
			for _, c := range conditions {
				if c.ObservedGeneration == generation {
					got = append(got, fmt.Sprintf("%s%s=%s %s (%s)", prefix, c.Type, c.Status, c.Reason, c.Message))
				}
			}
		}
		add("", status.Conditions)
		for _, listener := range status.Listeners {
			add(listener.Name+": ", listener.Conditions)
		}
		for _, parent := range status.Parents {
			add(parent.ParentRef.Name+": ", parent.Conditions)
		}
		for _, wanted := range want {
			if !slices.ContainsFunc(got, func(c string) bool { return strings.HasPrefix(c, wanted) }) {
				return fmt.Errorf("%s lacks %q among %q", object, wanted, got)
			}
		}
		return nil
	})
	return status
}

// awaitAccepted waits until a parent has accepted routes or pools, and has resolved their references.
func (n namespace) awaitAccepted(t *testing.T, parent string, objects ...string) {
	t.Helper()
	for _, object := range objects {
		n.awaitConditions(t, object, parent+": Accepted=True Accepted", parent+": ResolvedRefs=True ResolvedRefs")
	}
}

// awaitGateway returns the address in a Gateway's status once it is programmed.
func (n namespace) awaitGateway(t *testing.T, name string) string {
	t.Helper()
	status := n.awaitConditions(t, "gateways/"+name, "Accepted=True", "Programmed=True")
	if len(status.Addresses) != 1 {
		t.Fatalf("the Gateway %s has the addresses %v, want one", name, status.Addresses)
	}
	return status.Addresses[0].Value
}

// selfSigned returns a certificate for a name or an IP address, and its key, as PEM.
func selfSigned(t *testing.T, host string) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), DNSNames: []string{host}}
	template.Subject.CommonName = host
	if ip := net.ParseIP(host); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, err)
	keyDER, err := x509.MarshalECPrivateKey(private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))
}
