//go:build interop

package interop

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

// These are the figures of Kueue's test/performance/scheduler/configs/baseline.
const (
	benchCohorts, queuesInCohort = 5, 6
	nominalCPUs, borrowableCPUs  = 20, 100
	kueuesRate                   = 50
)

var workloadClasses = []workloadClass{
	{name: "small", count: 350, cpus: 1, priority: 50, gap: 100 * time.Millisecond, run: 200 * time.Millisecond},
	{name: "medium", count: 100, cpus: 5, priority: 100, gap: 500 * time.Millisecond, run: 500 * time.Millisecond},
	{name: "large", count: 50, cpus: 20, priority: 200, gap: 1200 * time.Millisecond, run: time.Second},
}

type workloadClass struct {
	name                  string
	count, cpus, priority int
	gap, run              time.Duration
}

const unlimitedRate = 1_000_000

type admissionStudy struct {
	name string
	run  func(t *testing.T, c *cluster, percent int)
}

func (s admissionStudy) String() string { return s.name }

// TestBenchAdmission has a real API server and no scheduler or kubelet, as Kueue's own benchmark does.
func TestBenchAdmission(t *testing.T) {
	inClusterNetwork(t, nil, func(string) {
		for _, study := range chosen(t, "STUDIES",
			admissionStudy{"baseline", func(t *testing.T, c *cluster, percent int) { playBaseline(t, c, percent, kueuesRate) }},
			admissionStudy{"unlimited", func(t *testing.T, c *cluster, percent int) { playBaseline(t, c, percent, unlimitedRate) }},
			admissionStudy{"pods", func(t *testing.T, c *cluster, percent int) { admitBacklog(t, c, percent, 1) }},
			admissionStudy{"gangs", func(t *testing.T, c *cluster, percent int) { admitBacklog(t, c, percent, 16) }},
		) {
			t.Run(study.name, func(t *testing.T) { study.run(t, startControlPlane(t, ""), countSetting(t, "PERCENT", 100)) })
		}
	})
}

func benchQueues() (names []string) {
	for i := range benchCohorts * queuesInCohort {
		names = append(names, fmt.Sprintf("cohort-%d-queue-%d", i/queuesInCohort, i%queuesInCohort))
	}
	return names
}

func cohortOf(queue string) string {
	cohort, _, _ := strings.Cut(queue, "-queue-")
	return cohort
}

// createQueues makes a namespace for each, and returns a file of Kueue's objects in which each has that quota.
func (c *cluster) createQueues(t *testing.T, kind corev1.ResourceName, nominal, borrowable int) (path string) {
	var text strings.Builder
	write := func(kind, metadata, format string, args ...any) {
		fmt.Fprintf(&text, "---\napiVersion: kueue.x-k8s.io/v1beta2\nkind: %s\nmetadata: {%s}\n%s\n", kind, metadata, fmt.Sprintf(format, args...))
	}
	write("ResourceFlavor", "name: plain", "spec: {}")
	for _, class := range workloadClasses {
		write("WorkloadPriorityClass", "name: "+class.name, "value: %d", class.priority)
	}
	for _, name := range benchQueues() {
		_, err := c.client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		must(t, err)
		write("LocalQueue", "name: local, namespace: "+name, "spec: {clusterQueue: %s}", name)
		write("ClusterQueue", "name: "+name, `spec:
  cohortName: %s
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any, withinClusterQueue: LowerPriority}
  resourceGroups: [{coveredResources: [%[2]s], flavors: [{name: plain, resources: [{name: %[2]s, nominalQuota: %d, borrowingLimit: %d}]}]}]`,
			cohortOf(name), kind, nominal, borrowable)
	}
	must(t, os.WriteFile(c.path("queues.yaml"), []byte(text.String()), 0o600))
	return c.path("queues.yaml")
}

// startBenchGateway gives it an account of its own, so that the audit log has its calls.
func (c *cluster) startBenchGateway(t *testing.T, queues string, writesPerSecond int) *gateway {
	c.kubectl(t, "create", "serviceaccount", "headway")
	c.kubectl(t, "create", "clusterrolebinding", "headway", "--clusterrole=cluster-admin", "--serviceaccount=default:headway")
	dir := t.TempDir()
	must(t, c.writeKubeconfig(filepath.Join(dir, "kubeconfig"), strings.TrimSpace(c.kubectl(t, "create", "token", "headway")), "default"))
	settings := fmt.Sprintf("kubernetes: {kubeconfig: kubeconfig}\ncapacity: {manifests: [%q], cluster: {admitter: headway, writesPerSecond: %d}}", queues, writesPerSecond)
	must(t, os.WriteFile(filepath.Join(dir, "headway.yaml"), []byte(settings), 0o600))
	return startGateway(t, nil, "--config", filepath.Join(dir, "headway.yaml"))
}

// gatedPod is as the webhook would leave it.
func gatedPod(queue, name string, kind corev1.ResourceName, amount int) *corev1.Pod {
	resources := corev1.ResourceList{kind: *resource.NewQuantity(int64(amount), resource.DecimalSI)}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: queue, Name: name, Labels: map[string]string{optin.QueueLabel: "local"}},
		Spec: corev1.PodSpec{
			SchedulingGates: []corev1.PodSchedulingGate{{Name: optin.Gate}},
			Containers:      []corev1.Container{{Name: "work", Image: "work", Resources: corev1.ResourceRequirements{Requests: resources, Limits: resources}}},
		},
	}
}

// A classTally sums up the workloads of one class. A wait is from the first creation to the last admission, as Kueue has it.
type classTally struct {
	count, evictions int
	wait             time.Duration
}

func playBaseline(t *testing.T, c *cluster, percent, writesPerSecond int) {
	const quota = benchCohorts * queuesInCohort * nominalCPUs
	// Kueue's has quota and no nodes. One node of that size adds no limit of its own.
	must(t, c.addNode(newNode("all", map[string]string{"cpu": strconv.Itoa(quota), "memory": "1Ti", "pods": strconv.Itoa(quota)}, nil)))
	queues, r := c.createQueues(t, corev1.ResourceCPU, nominalCPUs, borrowableCPUs), startPodRunner(t, c)
	spent := c.watchSpending(t, c.startBenchGateway(t, queues, writesPerSecond))

	var mu sync.Mutex
	var workloads sync.WaitGroup
	tallies, total := make([]classTally, len(workloadClasses)), 0
	for _, queue := range benchQueues() {
		for at, class := range workloadClasses {
			count := max(class.count*percent/100, 1)
			total += count
			for i := range count {
				workloads.Go(func() {
					time.Sleep(time.Duration(i+1) * class.gap)
					pod := gatedPod(queue, fmt.Sprint(class.name, "-", i), corev1.ResourceCPU, class.cpus)
					pod.Labels[optin.KueuePrefix+"priority-class"] = class.name
					wait, evictions := r.runToEnd(pod, class.run)
					mu.Lock()
					defer mu.Unlock()
					tallies[at] = classTally{tallies[at].count + 1, tallies[at].evictions + evictions, tallies[at].wait + wait}
				})
			}
		}
	}
	workloads.Wait()
	must(t, r.err())
	wall, seen := spent.print(t, total), r.seen()
	if seen.mostInCohort > queuesInCohort*nominalCPUs {
		t.Errorf("a cohort had %d CPUs at once, which is over its quota", seen.mostInCohort)
	}
	fmt.Printf("%d workloads took %.1f s, and used %.1f%% of the quota.\n", total, wall.Seconds(), 100*seen.cpuSeconds/quota/wall.Seconds())
	classes := newTable("class\tworkloads\tmean wait\truns cut short")
	for at, tally := range tallies {
		classes.row("%s\t%d\t%.1f s\t%d", workloadClasses[at].name, tally.count, tally.wait.Seconds()/float64(tally.count), tally.evictions)
	}
	classes.print()
}

// admitBacklog starts the gateway on empty nodes, with a pod waiting for each GPU. A gang must lie in one rack.
func admitBacklog(t *testing.T, c *cluster, percent, gangSize int) {
	const gpus, nodesInRack, rack = 8, 20, "cloud.google.com/gce-topology-subblock"
	nodes, names := 2000*percent/100, benchQueues()
	pods, r := nodes*gpus/gangSize*gangSize, startPodRunner(t, c)
	queues := c.createQueues(t, "nvidia.com/gpu", pods/len(names)+2*gangSize, pods)
	r.inParallel(nodes, func(i int) error {
		return c.addNode(gpuNode(fmt.Sprint("node-", i), gpus, map[string]string{rack: fmt.Sprint("rack-", i/nodesInRack)}))
	})
	r.inParallel(pods, func(i int) error {
		pod := gatedPod(names[i/gangSize%len(names)], fmt.Sprint("pod-", i), "nvidia.com/gpu", 1)
		if gangSize > 1 {
			pod.Labels[optin.Prefix+"pod-group-name"] = fmt.Sprint("gang-", i/gangSize)
			pod.Annotations = map[string]string{optin.Prefix + "pod-group-total-count": strconv.Itoa(gangSize), optin.Prefix + "podset-required-topology": rack}
		}
		return r.create(pod)
	})
	must(t, r.err())

	began := time.Now()
	g := c.startBenchGateway(t, queues, unlimitedRate)
	r.awaitAdmissions(t, 1)
	spent, before := c.watchSpending(t, g), r.seen().admissions
	r.awaitAdmissions(t, pods)
	rate := float64(pods-before) / spent.print(t, pods/gangSize).Seconds()
	fmt.Printf("%d pods on %d nodes: the first was admitted after %.1f s, and then %.0f pods a second, which is %.0f gangs of %d. The gateway holds %.0f MiB.\n",
		pods, nodes, spent.since.Sub(began).Seconds(), rate, rate/float64(gangSize), gangSize, g.residentBytes(t)/(1<<20))
}

// A spending is the CPU that the servers had used when a measurement began.
type spending struct {
	*cluster
	since   time.Time
	servers []*server
	used    []time.Duration
}

func (c *cluster) watchSpending(t *testing.T, g *gateway) *spending {
	s := &spending{cluster: c, since: time.Now(), servers: []*server{g.server, c.api, c.etcd}}
	for _, server := range s.servers {
		s.used = append(s.used, server.cpuTime(t))
	}
	return s
}

// print also shows all the gateway's writes, but for its Lease.
func (s *spending) print(t *testing.T, workloads int) (wall time.Duration) {
	wall = time.Since(s.since)
	cpu := newTable("process\tcores\tCPU for each workload")
	for i, server := range s.servers {
		used := (server.cpuTime(t) - s.used[i]).Seconds()
		cpu.row("%s\t%.2f\t%.2f ms", server.name, used/wall.Seconds(), 1000*used/float64(workloads))
	}
	cpu.print()

	counts := map[string]int{}
	for _, call := range s.apiCalls(t) {
		// Such as /api/v1/namespaces/NAMESPACE/pods/NAME/eviction
		path, _, _ := strings.Cut(call.RequestURI, "?")
		_, path, _ = strings.Cut(path, "/namespaces/")
		if parts := strings.Split(path+"///", "/"); !slices.Contains([]string{"get", "list", "watch"}, call.Verb) && parts[1] != "leases" {
			counts[fmt.Sprintf("%s %s\t%d", call.Verb, strings.TrimSuffix(parts[1]+"/"+parts[3], "/"), call.ResponseStatus.Code)]++
			counts["all\t"]++
		}
	}
	writes := newTable("writes\tanswer\tcount\tfor each workload")
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		writes.row("%s\t%d\t%.3f", kind, counts[kind], float64(counts[kind])/float64(workloads))
	}
	writes.print()
	return wall
}
