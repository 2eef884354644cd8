//go:build interop

package interop

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

const kueueModule = "sigs.k8s.io/kueue@v0.17.8" // as in the script run

func fetchKueue(t *testing.T, dir string) {
	fetchLWS(t, dir)
	must(t, os.Mkdir(dir+"/kueue", 0o700))
	copyFromModule(t, dir+"/kueue", kueueModule, "config/components/crd/bases/kueue.x-k8s.io_", "admissionchecks.yaml", "clusterqueues.yaml", "cohorts.yaml", "localqueues.yaml",
		"multikueueclusters.yaml", "multikueueconfigs.yaml", "provisioningrequestconfigs.yaml", "resourceflavors.yaml", "topologies.yaml", "workloadpriorityclasses.yaml", "workloads.yaml")
	copyFromModule(t, dir, kueueModule, "config/components/webhook/", "manifests.yaml")
}

// startKueue runs its real controller and webhooks. It reads a certificate from a fixed path, so it gets a root of its own.
func (c *cluster) startKueue(t *testing.T) {
	const certificates, webhookAddr = "/etc/kueue/metrics/certs", "127.0.0.1:9444"
	c.createCRDs(t, c.crds+"/kueue")
	root := t.TempDir()
	must(t, os.MkdirAll(root+certificates, 0o700))
	certificate, key := selfSigned(t, "127.0.0.1")
	for name, text := range map[string]string{
		certificates + "/tls.crt": certificate, certificates + "/tls.key": key,
		"kueue": manifest(t, installed(t, "kueue/kueue")), "kubeconfig": c.kubectl(t, "config", "view", "--raw", "--flatten"),
		"kueue.yaml": `
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {host: 127.0.0.1, port: 9444, certDir: ` + certificates + `}
metrics: {bindAddress: "0"}
health: {healthProbeBindAddress: "127.0.0.1:9445"}
featureGates: {VisibilityOnDemand: false}
integrations: {frameworks: [pod, deployment, statefulset, leaderworkerset.x-k8s.io/leaderworkerset]}`,
	} {
		must(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o700))
	}
	cmd := exec.Command("chroot", root, "/kueue", "--config", "/kueue.yaml")
	cmd.Env = []string{"KUBECONFIG=/kubeconfig", "HOME=/"}
	startServer(t, "kueue", webhookAddr, cmd).awaitOK(t, settleLimit, "http://127.0.0.1:9445/readyz")
	byURL := fmt.Sprintf("caBundle: %s\n    url: https://%s", base64.StdEncoding.EncodeToString([]byte(certificate)), webhookAddr)
	c.run(t, regexp.MustCompile(`service:\s+name: \S+\s+namespace: \S+\s+path: `).ReplaceAllString(manifest(t, c.crds+"/manifests.yaml"), byURL), "kubectl", "create", "--filename", "-")
}

func TestKueue(t *testing.T) {
	inClusterNetwork(t, fetchKueue, func(crds string) {
		const capacity = "{cluster: {admitter: kueue}}"
		c, kinds := startAdmissionCluster(t, crds), []scaledKind{scaledKinds[0], scaledKinds[2]}
		c.startKueue(t)
		n := c.installRelease(t, "beside", queuedPools(kinds, 3, capacity))
		objects := []string{"{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: any}}"}
		for name, gpus := range quotas(kinds) {
			objects = append(objects, fmt.Sprintf(`apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: %[1]s}
spec:
  namespaceSelector: {}
  resourceGroups: [{coveredResources: [nvidia.com/gpu], flavors: [{name: any, resources: [{name: nvidia.com/gpu, nominalQuota: %[2]d}]}]}]
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: %[1]s}, spec: {clusterQueue: %[1]s}}`, name, gpus))
		}
		n.apply(t, "# YAML, though it opens with a brace\n"+strings.Join(objects, "\n---\n"))
		// The gateway labels the Deployment. Kueue lets nobody label a LeaderWorkerSet that exists.
		n.apply(t, kinds[0].manifestWithGPUs(), kinds[1].manifestWithGPUs())
		eventually(t, func() error {
			var status object
			must(t, n.awaitLeader(t).ask(t, "status", &status))
			return wanting(strings.Contains(fmt.Sprint(status["scaling"]), "field is immutable"), "the leader has %v", status["scaling"])
		})
		if replicas := n.scaleOf(t, kinds[1]); replicas != 0 {
			t.Errorf("a workload outside its queue was scaled to %d", replicas)
		}
		n.kubectl(t, "delete", kinds[1].name(), kinds[1].name(), "--cascade=foreground")
		n.apply(t, strings.Replace(kinds[1].manifestWithGPUs(), "metadata: {", "metadata: {labels: {"+optin.KueueQueueLabel+": "+kinds[1].name()+"}, ", 1))
		testQueuedPools(t, n, kinds, capacity)
	})
}
