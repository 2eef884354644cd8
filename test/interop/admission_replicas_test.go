//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/internal/control"
)

// starved is a pool at zero, whose queue has no quota.
const starved = "starved"

// quotas has each queue's GPUs, which are those of one replica. Each pool's queue has its name.
func quotas(kinds []scaledKind) map[string]int {
	gpus := map[string]int{starved: 0}
	for _, k := range kinds {
		gpus[k.name()] = k.podsEach()
	}
	return gpus
}

func (k scaledKind) podsEach() int {
	if k.kind == "LeaderWorkerSet" {
		return 2
	}
	return 1
}

func (k scaledKind) manifestWithGPUs() string {
	return strings.ReplaceAll(k.manifest(), "image: mock,", "image: mock, resources: {limits: {nvidia.com/gpu: 1}},")
}

// queuedPools are values in which each kind's pool wants that many replicas.
func queuedPools(kinds []scaledKind, replicas int, capacity string) string {
	const pool = "{name: %[1]s, models: [%[1]s], queue: %[1]s, replicas: {min: %[3]d, max: %[4]d}, workload: {kind: %[2]s, name: %[1]s}, pods: {selector: app=%[1]s, ports: [8000]}}"
	pools := []string{fmt.Sprintf(pool, starved, "Deployment", 0, 1)}
	for _, k := range kinds {
		pools = append(pools, fmt.Sprintf(pool, k.name(), k.kind, replicas, replicas))
	}
	return fmt.Sprintf("config: {capacity: %s, pools: [%s]}", capacity, strings.Join(pools, ", "))
}

func testReplicas(t *testing.T, c *cluster) {
	var queues []string
	for name, gpus := range quotas(scaledKinds) {
		queues = append(queues, fmt.Sprintf("{name: %s, capability: {gpu: %d}}", name, gpus))
	}
	slices.Sort(queues)
	capacity := "{queues: [" + strings.Join(queues, ", ") + "]}"
	n := c.installAdmitter(t, "replicas", queuedPools(scaledKinds, 3, capacity))
	for _, k := range scaledKinds {
		n.apply(t, k.manifestWithGPUs())
	}
	testQueuedPools(t, n, scaledKinds, capacity)
}

func (n namespace) awaitScaling(t *testing.T, pool string, wanted, ready, refused int) {
	t.Helper()
	eventually(t, func() error {
		var status struct{ Scaling []control.Status }
		must(t, n.awaitLeader(t).ask(t, "status", &status))
		return wanting(slices.ContainsFunc(status.Scaling, func(s control.Status) bool {
			held := slices.DeleteFunc(slices.Clone(s.Members), func(m control.Member) bool { return m.Phase != control.Refused })
			return s.Pool == pool && s.Wanted == wanted && s.Ready == ready && s.Starting == 0 && len(held) == refused &&
				(refused == 0 || s.Problem == control.NotAdmitted && strings.Contains(s.Note, " waits: "))
		}), "want %d of %d replicas of %s ready and %d refused; the leader has %+v", ready, wanted, pool, refused, status.Scaling)
	})
}

// testQueuedPools takes a release with queuedPools of three replicas, their workloads, and quotas.
func testQueuedPools(t *testing.T, n namespace, kinds []scaledKind, capacity string) {
	must(t, n.addNode(gpuNode("roomy", 64, nil)))
	n.apply(t, strings.ReplaceAll(scaledKinds[0].manifestWithGPUs(), "deployment", starved))
	n.awaitPods(t, proxyPods, 1)
	front := n.entrance(n.clusterIP(t, "headway"), 8080)
	var asking sync.WaitGroup
	defer asking.Wait()
	front.await(t, call{model: "absent"}, "404")
	asking.Go(func() {
		if got := front.do(call{model: starved}); got.String() != fmt.Sprint(http.StatusServiceUnavailable) || !strings.Contains(got.body, control.NotAdmitted) {
			t.Errorf("a pool with no quota answered %s: %s", got, got.body)
		}
	})

	admitted := map[scaledKind]*pod{}
	for _, k := range kinds {
		n.awaitScaling(t, k.name(), 3, 1, 2)
		admitted[k] = n.awaitPods(t, "app="+k.name(), 1)[0]
		front.await(t, call{model: k.name()}, k.name())
	}
	n.run(t, queuedPools(kinds, 1, capacity), "helm", "upgrade", "--reuse-values", "--namespace", n.name, "headway", chartDir, "--values", "-")
	for _, k := range kinds {
		n.awaitScaling(t, k.name(), 1, 1, 0)
		eventually(t, func() error {
			pods, err := n.client.CoreV1().Pods(n.name).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + k.name()})
			must(t, err)
			return wanting(len(pods.Items) == 1, "%s has %d pods", k.name(), len(pods.Items))
		})
		// A LeaderWorkerSet loses its highest groups, whichever was admitted.
		if left := n.awaitPods(t, "app="+k.name(), 1)[0]; left != admitted[k] && k.kind != "LeaderWorkerSet" {
			t.Errorf("%s went, and not those that were refused", admitted[k].Name)
		}
	}
}
