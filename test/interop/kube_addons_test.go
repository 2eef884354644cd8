//go:build interop

package interop

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const (
	lwsModule  = "sigs.k8s.io/lws@v0.10.0" // as in the script run
	kedaModule = "github.com/kedacore/keda/v2@v2.21.1"
)

// fetchLWS puts the CRDs of LeaderWorkerSet in a folder's "lws".
func fetchLWS(t *testing.T, dir string) {
	must(t, os.Mkdir(dir+"/lws", 0o700))
	copyFromModule(t, dir+"/lws", lwsModule, "config/crd/bases/", "leaderworkerset.x-k8s.io_leaderworkersets.yaml",
		"disaggregatedset.x-k8s.io_disaggregatedsets.yaml", "disaggregatedset.x-k8s.io_disaggregatedsetrolescalers.yaml")
}

// fetchKEDA fills a folder with its CRD, and a client that is built from its stubs.
func fetchKEDA(t *testing.T, dir string) {
	must(t, os.Mkdir(dir, 0o700))
	copyFromModule(t, dir, kedaModule, "config/crd/bases/keda.sh_", "scaledobjects.yaml")

	// KEDA's module needs a newer Go than this one, and its stubs do not.
	stubs, laid := []string{"externalscaler.pb.go", "externalscaler_grpc.pb.go"}, map[string]string{}
	copyFromModule(t, dir, kedaModule, "pkg/scalers/externalscaler/", stubs...)
	for _, name := range stubs {
		laid["testdata/kedaclient/externalscaler/"+name] = filepath.Join(dir, name)
	}
	overlay, err := json.Marshal(object{"Replace": laid})
	must(t, err)
	must(t, os.WriteFile(dir+"/overlay", overlay, 0o600))
	if output, err := exec.Command("go", "build", "-overlay", dir+"/overlay", "-o", dir+"/kedaclient", "./testdata/kedaclient").CombinedOutput(); err != nil {
		t.Fatalf("building KEDA's client: %v\n%s", err, output)
	}
}

// startLWS runs the real controller of LeaderWorkerSets, with its CRDs and webhooks, until the test ends.
func (c *cluster) startLWS(t *testing.T) {
	const webhookAddr = "127.0.0.1:9443"
	c.createCRDs(t, c.crds+"/lws")
	dir := t.TempDir()
	certificate, key := selfSigned(t, "127.0.0.1")
	for name, text := range map[string]string{"tls.crt": certificate, "tls.key": key, "lws.yaml": fmt.Sprintf(`
apiVersion: config.lws.x-k8s.io/v1alpha1
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {host: 127.0.0.1, certDir: %q}
metrics: {bindAddress: "0"}
health: {healthProbeBindAddress: "0"}`, dir)} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cmd := exec.Command(installed(t, "lws/cmd"), "--config", dir+"/lws.yaml")
	cmd.Env = []string{"KUBECONFIG=" + c.path("kubeconfig")}
	startServer(t, "lws", webhookAddr, cmd).await(t, settleLimit, func() error {
		conn, err := net.Dial("tcp", webhookAddr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	c.run(t, fmt.Sprintf(`apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: lws}
webhooks:
  - name: sets.lws.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "https://%[1]s/mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset", caBundle: %[2]s}
    rules: [{apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leaderworkersets]}]
  - name: pods.lws.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "https://%[1]s/mutate--v1-pod", caBundle: %[2]s}
    objectSelector: {matchExpressions: [{key: leaderworkerset.sigs.k8s.io/name, operator: Exists}]}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]`,
		webhookAddr, base64.StdEncoding.EncodeToString([]byte(certificate))), "kubectl", "create", "--filename", "-")
}
