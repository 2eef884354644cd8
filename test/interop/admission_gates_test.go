//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

const gatesValues = `
config:
  policy: round-robin
  health: {freezeAfter: 5m}
  capacity: {tiers: [rack], cluster: {bindTimeout: 2s}}
  pools:
    - name: chat
      models: [chat]
      queue: serving
      ttftTarget: 1s
      tokenGapTarget: 1us
      replicas: {max: 3, idleAfter: 2s}
      workload: {kind: Deployment, name: chat}
      pods: {selector: app=chat, ports: [8000]}`

// testGates' parts mostly wait, so they run side by side, each on nodes of its own.
func testGates(t *testing.T, c *cluster) {
	n := c.installAdmitter(t, "gates", gatesValues)
	var parts sync.WaitGroup
	defer parts.Wait()
	for name, test := range map[string]func(*testing.T, namespace){
		"a plain Job waits, starts whole in its domain, and restarts by its policy": testPlainJob,
		"a spike takes GPUs back from a batch gang, which later runs again":         testSpike,
		"a gang that binds in part is rolled back":                                  testRollback,
		"a disruption budget holds an eviction off":                                 testBudget,
		"a LeaderWorkerSet whose workers come after its leader starts whole":        testLeaderReady,
		"a LeaderWorkerSet's exclusive groups get a domain each":                    testExclusive,
	} {
		parts.Go(func() { t.Run(name, func(t *testing.T) { test(t, n) }) })
	}
}

// addPool adds nodes with GPUs. Each lies in the rack that its name ends in, but for one digit.
func (n namespace) addPool(t *testing.T, pool string, gpus int, names ...string) {
	for _, name := range names {
		must(t, n.addNode(gpuNode(pool+"-"+name, gpus, map[string]string{"pool": pool, "rack": pool + "-" + name[:1]})))
	}
}

func inPool(pool string, gpus int) string {
	return fmt.Sprintf("nodeSelector: {pool: %s}, containers: [{name: work, image: mock, resources: {limits: {nvidia.com/gpu: %d}}}]", pool, gpus)
}

func gangJob(name, metadata string, members int, podSpec string) string {
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: %[1]s, %[2]s}
spec: {parallelism: %[3]d, completions: %[3]d, template: {metadata: {labels: {app: %[1]s}}, spec: {restartPolicy: Never, %[4]s}}}`, name, metadata, members, podSpec)
}

func podGroup(name, labels string, members int, podSpec string) (pods []string) {
	for i := range members {
		pods = append(pods, fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata:
  name: %[1]s-%[2]d
  labels: {app: %[1]s, kueue.x-k8s.io/pod-group-name: %[1]s, %[3]s}
  annotations: {kueue.x-k8s.io/pod-group-total-count: "%[4]d"}
spec: {restartPolicy: Never, %[5]s}`, name, i, labels, members, podSpec))
	}
	return pods
}

func nodesOf(pods []*pod) string {
	var names []string
	for _, p := range pods {
		names = append(names, p.Spec.NodeName)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func testPlainJob(t *testing.T, n namespace) {
	const tpus = "containers: [{name: work, image: mock, resources: {limits: {google.com/tpu: 4}}}]"
	for _, name := range []string{"a0", "a1", "b0", "b1"} {
		must(t, n.addNode(newNode(name, map[string]string{"cpu": "8", "memory": "8Gi", "pods": "9", "google.com/tpu": "4"}, map[string]string{"rack": name[:1]})))
	}
	others := map[string]*pod{}
	for _, node := range []string{"a0", "a1", "b0"} {
		n.apply(t, fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: other-%[1]s, labels: {app: other-%[1]s}}\nspec: {nodeName: %[1]s, %[2]s}", node, tpus))
		others[node] = n.awaitPods(t, "app=other-"+node, 1)[0]
	}

	n.apply(t, gangJob("plain", "labels: {"+ourQueue+"}", 2, tpus))
	n.awaitDescribed(t, "job/plain", "Waiting", "it needs 2 times 4 gpu", "have room for 1")
	others["b0"].exit(0)
	plain := n.awaitPods(t, "app=plain", 2)
	if nodesOf(plain) != "b0 b1" {
		t.Errorf("with only the label it runs on %s", nodesOf(plain))
	}

	terms := "annotations: {kueue.x-k8s.io/podset-required-topology: rack, " + optin.Prefix + "on-failure: '3=failJob, restartJob'}"
	n.apply(t, gangJob("close", "labels: {"+kueuesQueue+"}, "+terms, 2, tpus))
	others["a0"].exit(0)
	plain[0].exit(0)
	n.awaitDescribed(t, "job/close", "in one rack", "have room for 1, with")
	plain[1].exit(0)
	first := n.awaitPods(t, "app=close", 2)
	first[0].exit(1)
	eventually(t, func() error { return wanting(first[1].ended.Err() != nil, "the other member still runs") })
	second := n.awaitPods(t, "app=close", 2)
	if nodesOf(first) != "b0 b1" || nodesOf(second) != "b0 b1" {
		t.Errorf("it ran on %s, and then on %s", nodesOf(first), nodesOf(second))
	}
	second[0].exit(3)
	n.awaitDescribed(t, "job/close", "Restarting", "restart 1 of 3", "Failing", "ended with status 3", "DeadlineExceeded")
}

func testSpike(t *testing.T, n namespace) {
	n.addPool(t, "spike", 2, "a0", "a1")
	engine := strings.Replace(inPool("spike", 1), "image: mock,", "image: mock, args: [--served-model-name, chat], ports: [{containerPort: 8000}],", 1)
	n.apply(t, gangJob("batch", "labels: {"+ourQueue+"}", 3, inPool("spike", 1)), fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: chat}
spec: {replicas: 0, selector: {matchLabels: {app: chat}}, template: {metadata: {labels: {app: chat}}, spec: {%s}}}`, engine))
	batch := n.awaitPods(t, "app=batch", 3)
	n.awaitPods(t, proxyPods, 1)
	front, held := n.entrance(n.clusterIP(t, "headway"), 8080), heldStreams{}
	front.await(t, call{model: "chat"}, "chat")
	held.add(t, front, "chat")
	if n.awaitPods(t, "app=chat", 1); !slices.Equal(n.awaitPods(t, "app=batch", 3), batch) {
		t.Error("the gang was evicted while a GPU was free")
	}

	for range 3 {
		held.add(t, front, "chat")
	}
	replicas := n.awaitPods(t, "app=chat", 3)
	n.awaitPods(t, "app=batch", 0)
	n.awaitDescribed(t, "job/batch", "Evicted", "of the queue serving, has a higher priority")
	for _, p := range replicas {
		held.end(p)
	}
	for _, p := range n.awaitPods(t, "app=batch", 3) {
		p.exit(0)
	}
	n.awaitDescribed(t, "job/batch", "3 Succeeded / 0 Failed")
}

// testRollback has a pod on one node that will not have the gang beside it, which only the scheduler knows.
func testRollback(t *testing.T, n namespace) {
	n.addPool(t, "rollback", 1, "a0", "a1", "a2")
	n.apply(t, `apiVersion: v1
kind: Pod
metadata: {name: hermit, labels: {app: hermit}}
spec:
  nodeName: rollback-a1
  containers: [{name: work, image: mock}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: shunned}}}]}}`)
	n.awaitPods(t, "app=hermit", 1)
	n.apply(t, gangJob("shunned", "labels: {"+ourQueue+"}", 3, inPool("rollback", 1)))
	n.awaitDescribed(t, "job/shunned", "RolledBack", "anti-affinity")
	n.awaitPods(t, "app=shunned", 0)
	n.addPool(t, "rollback", 1, "a3")
	if got := nodesOf(n.awaitPods(t, "app=shunned", 3)); got != "rollback-a0 rollback-a2 rollback-a3" {
		t.Errorf("it runs on %s", got)
	}
}

func testBudget(t *testing.T, n namespace) {
	n.addPool(t, "budget", 2, "a0")
	n.apply(t, podGroup("guarded", ourQueue, 2, inPool("budget", 1))...)
	guarded := n.awaitPods(t, "app=guarded", 2)
	n.apply(t, "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: guarded}\nspec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}")
	n.kubectl(t, "wait", "pdb/guarded", "--for=jsonpath={.status.disruptionsAllowed}=1")
	n.apply(t, podGroup("pressing", optin.QueueLabel+": serving", 1, inPool("budget", 1))...)
	n.awaitDescribed(t, "pod/pressing-0", "refused: ", "have room for 0")
	if guarded[0].deleted.Err() != nil || guarded[1].deleted.Err() != nil {
		t.Error("a member was evicted, though the budget cannot spare both")
	}
	n.kubectl(t, "patch", "pdb/guarded", "--type=merge", "--patch", `{"spec":{"minAvailable":0}}`)
	n.awaitPods(t, "app=pressing", 1)
	n.awaitPods(t, "app=guarded", 0)
}

func testLeaderReady(t *testing.T, n namespace) {
	n.addPool(t, "lws", 8, "a0", "a1", "a2", "b0", "b1")
	n.apply(t, fmt.Sprintf(`apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: large, labels: {%s}, annotations: {kueue.x-k8s.io/podset-required-topology: rack}}
spec:
  replicas: 2
  startupPolicy: LeaderReady
  leaderWorkerTemplate: {size: 3, workerTemplate: {metadata: {labels: {app: large}}, spec: {%s}}}`, ourQueue, inPool("lws", 8)))
	if got := nodesOf(n.awaitPods(t, "app=large", 3)); got != "lws-a0 lws-a1 lws-a2" {
		t.Errorf("its first group runs on %s", got)
	}
	gated, err := n.client.CoreV1().Pods(n.name).List(t.Context(), metav1.ListOptions{LabelSelector: "app=large", FieldSelector: "status.phase=" + string(corev1.PodPending)})
	if must(t, err); len(gated.Items) != 1 {
		t.Fatalf("%d pods wait, want the other leader", len(gated.Items))
	}
	n.awaitDescribed(t, "pod/"+gated.Items[0].Name, "it needs 3 times 8 gpu in one rack")
	n.addPool(t, "lws", 8, "b2")
	n.awaitPods(t, "app=large", 6)
}

func testExclusive(t *testing.T, n namespace) {
	n.addPool(t, "alone", 16, "a0", "a1", "b0")
	n.apply(t, fmt.Sprintf(`apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: alone, labels: {%s}, annotations: {leaderworkerset.sigs.k8s.io/exclusive-topology: rack}}
spec:
  replicas: 2
  leaderWorkerTemplate: {size: 2, workerTemplate: {metadata: {labels: {app: alone}}, spec: {%s}}}`, ourQueue, inPool("alone", 8)))
	if got := nodesOf(n.awaitPods(t, "app=alone", 4)); got != "alone-a0 alone-a0 alone-b0 alone-b0" {
		t.Errorf("it runs on %s", got)
	}
}
