//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/e2b"
	"github.com/headway-gateway/headway/internal/sandboxes"
)

const (
	agentSandboxModule = "sigs.k8s.io/agent-sandbox@v0.5.6" // as in the script run
	sandboxGatewayPods = "app.kubernetes.io/component=sandboxes"
	sandboxOwnerLabel  = "headway-gateway.github.io/sandbox-owner"
)

// fetchAgentSandbox fills a folder with the agent, and with the CRDs. Those lose their webhook, which serves only an older version.
func fetchAgentSandbox(t *testing.T, dir string) {
	const group = "extensions.agents.x-k8s.io_"
	names := []string{"agents.x-k8s.io_sandboxes.yaml", group + "sandboxclaims.yaml", group + "sandboxtemplates.yaml", group + "sandboxwarmpools.yaml"}
	copyFromModule(t, dir, agentSandboxModule, "k8s/crds/", names...)
	for _, name := range names {
		text, _, _ := strings.Cut(manifest(t, filepath.Join(dir, name)), "\n  conversion:\n")
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	must(t, os.Rename(buildAgent(t), filepath.Join(dir, "sandbox-agent")))
}

func (c *cluster) startAgentSandbox(t *testing.T) {
	cmd := exec.Command(installed(t, "agent-sandbox/agent-sandbox-controller"),
		"--extensions", "--enable-webhook=false", "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	cmd.Env = []string{"KUBECONFIG=" + c.path("kubeconfig")}
	startServer(t, "agent-sandbox", "the cluster", cmd)
	c.images["sandbox-agent"], c.images["python"] = filepath.Join(c.crds, "sandbox-agent"), "/bin/false"
}

// A sandboxRelease is the chart's gateway for sandboxes, which are in another namespace.
type sandboxRelease struct {
	namespace
	e2b.Client
}

const sandboxValues = `
gateway: {enabled: false}
config:
  timeouts: {drainDelay: 0s}
  tenants: [{name: owner, keys: [` + ownerKey + `]}]
  sandboxes: {namespace: boxes, templates: %s}`

// boundVolume stands in for a storage driver.
const boundVolume = `apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /unused}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: state-headway-sandboxes-0, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`

func (c *cluster) installSandboxes(t *testing.T, name, templates string) sandboxRelease {
	r := sandboxRelease{namespace: c.newNamespace(t, name)}
	r.apply(t, fmt.Sprintf(boundVolume, name))
	r.setTemplates(t, templates)
	return r
}

func (r sandboxRelease) setTemplates(t *testing.T, templates string) {
	r.run(t, fmt.Sprintf(sandboxValues, templates), "helm", "upgrade", "--install", "--namespace", r.name, "headway", chartDir, "--values", "-")
}

func (r sandboxRelease) gatewayPod(t *testing.T) *pod {
	return r.awaitPods(t, sandboxGatewayPods, 1)[0]
}

// connect finds the gateway through its Service, and keeps to that address, which a restart leaves unready for a while.
func (r *sandboxRelease) connect(t *testing.T) {
	service := r.clusterIP(t, "headway-sandboxes") + ":8090"
	eventually(t, func() error {
		conn, err := r.dialService(t.Context(), service)
		if err != nil {
			return err
		}
		r.Client = e2b.Client{URL: "http://" + conn.RemoteAddr().String(), Key: ownerKey, HTTP: httpClient}
		return conn.Close()
	})
}

func (r sandboxRelease) post(s e2b.Session, verb string, want int) error {
	request, _ := http.NewRequest(http.MethodPost, r.URL+"/sandboxes/"+s.ID+"/"+verb, strings.NewReader("{}"))
	request.Header.Set("X-API-Key", ownerKey)
	response, err := r.HTTP.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	return wanting(response.StatusCode == want, "%s got %s, want %d", verb, response.Status, want)
}

func (r sandboxRelease) awaitTemplate(t *testing.T, name string, matches func(sandboxes.TemplateStatus) bool) {
	t.Helper()
	eventually(t, func() error {
		var status struct{ Sandboxes sandboxes.Status }
		if err := r.gatewayPod(t).ask(t, "status", &status); err != nil {
			return err
		}
		return wanting(slices.ContainsFunc(status.Sandboxes.Templates, func(s sandboxes.TemplateStatus) bool { return s.Name == name && matches(s) }),
			"%s is not as it should be: %+v", name, status.Sandboxes.Templates)
	})
}

// ownerSelector selects the objects of the release's gateway.
func (r sandboxRelease) ownerSelector(t *testing.T) string {
	return sandboxOwnerLabel + "=" + strings.Fields(manifest(t, r.gatewayPod(t).workload.(*containers).dir+"/state/sandbox-owner"))[1]
}

func (r sandboxRelease) claim(t *testing.T, asked e2b.NewSandbox) e2b.Session {
	t.Helper()
	asked.Timeout = 300
	s, err := r.Create(t.Context(), asked)
	must(t, err)
	return s
}

func wantPrinted(t *testing.T, s e2b.Session, script, want string) {
	t.Helper()
	if got := printed(t, s, script); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

func printed(t *testing.T, s e2b.Session, script string) string {
	t.Helper()
	var output strings.Builder
	_, err := s.Run(t.Context(), e2b.Command{Args: []string{"/bin/sh", "-c", script}, Stdout: &output, Stderr: &output})
	must(t, err)
	return strings.TrimSpace(output.String())
}

// podOf finds a sandbox's pod by its home folder.
func (n namespace) podOf(t *testing.T, s e2b.Session) *pod {
	t.Helper()
	home := printed(t, s, "echo $HOME")
	pods := n.podsIn(n.name)
	return pods[slices.IndexFunc(pods, func(p *pod) bool { return strings.HasPrefix(home, n.path(p.ip)+"/") })]
}

// awaitObjects waits until a selector has that many objects of the kinds, and returns their names.
func (n namespace) awaitObjects(t *testing.T, kinds, selector string, count int) (names []string) {
	t.Helper()
	eventually(t, func() error {
		names = strings.Fields(n.kubectl(t, "get", kinds, "--selector", selector, "--output", "name"))
		return wanting(len(names) == count, "%s has %q, want %d", selector, names, count)
	})
	return names
}

func awaitDeleted(t *testing.T, p *pod) {
	t.Helper()
	eventually(t, func() error { return wanting(p.deleted.Err() != nil, "the pod %s is there", p.Name) })
}

// startAgain starts the container that crash has killed.
func (p *pod) startAgain(t *testing.T) {
	c := p.workload.(*containers)
	process, err := c.startProcess(p.Spec.Containers[0])
	must(t, err)
	c.processes[len(c.processes)-1] = process
}
