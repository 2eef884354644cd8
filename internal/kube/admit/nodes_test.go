package admit_test

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/headway-gateway/headway/config"
)

func needing(name string, pairs ...string) *corev1.Pod {
	return with(pod(name, q, 0), func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests = amounts(pairs...) })
}

func offering(name string, pairs ...string) *corev1.Node {
	return with(node(name, 0), func(n *corev1.Node) { n.Status.Allocatable = amounts(append(pairs, "pods", "110")...) })
}

func TestSelectorsAndTaintsHold(t *testing.T) {
	taint := func(key string) func(*corev1.Node) {
		return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}} }
	}
	w := newWorld(t, config.Capacity{}, with(node("a", 1), taint("reserved")), node("b", 1), with(node("c", 1), taint(string(gpu))))
	w.create(with(pod("picky", q, 1), func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"rack": "a"} }), replicas("plain", q, 2, 1))
	w.wantOn("picky", "")
	w.wantOn("plain", "b")

	w.mutate = func(p *corev1.Pod) bool { // as the API server's ExtendedResourceToleration does
		p.Spec.Tolerations = []corev1.Toleration{{Key: string(gpu), Operator: corev1.TolerationOpExists}}
		return true
	}
	w.create(job("job", q, 1, 1))
	w.wantOn("job", "c")
	edit(w, "a", func(n *corev1.Node) { n.Spec.Taints = nil })
	w.wantOn("picky", "a")
}

func TestEachKindOfAcceleratorGoesToItsOwnNodes(t *testing.T) {
	w := newWorld(t, config.Capacity{}, node("gpu", 4), offering("tpu", "google.com/tpu", "4"), offering("vgpu", "volcano.sh/vgpu-number", "20", "volcano.sh/vgpu-memory", "32768", "volcano.sh/vgpu-cores", "200"),
		with(node("sliced", 4), func(n *corev1.Node) { n.Labels["nvidia.com/gpu.replicas"] = "4" }), offering("mig", "nvidia.com/mig-1g.10gb", "1"))
	sliced := func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"rack": "s"} }
	w.create(needing("tpu-0", "google.com/tpu", "4"), needing("tpu-1", "google.com/tpu", "1"), with(pod("slice", q, 1), sliced))
	w.create(needing("mig-0", "nvidia.com/mig-1g.10gb", "1"), needing("mig-1", "nvidia.com/mig-1g.10gb", "1"))
	for _, name := range []string{"part-0", "part-1", "part-2"} {
		w.create(needing(name, "volcano.sh/vgpu-number", "1", "volcano.sh/vgpu-memory", "12288"))
	}
	w.wantOn("tpu", "tpu")
	w.wantOn("mig", "mig")
	w.wantOn("slice", "sliced")
	w.wantOn("part", "vgpu vgpu")
	w.wantUsed("default=5.75")
}

func TestNodesAreFollowedAsTheyComeChangeAndGo(t *testing.T) {
	w := newWorld(t, config.Capacity{}, node("a", 0), pod("p", q, 2))
	w.wantOn("p", "")
	edit(w, "a", func(n *corev1.Node) { n.Spec.Unschedulable, n.Status = true, node("a", 2).Status })
	w.wantWaiting("p", "have room for 0")
	edit(w, "a", func(n *corev1.Node) { n.Spec.Unschedulable = false })
	w.wantOn("p", "a")

	w.create(node("b", 1), node("c", 1), node("d", 1), job("j", q, 2, 1))
	w.wantOn("j", "b c")
	w.remove(named[*corev1.Node](w, "b"))
	w.pass(5 * time.Second)
	w.wantOn("j", "c d")
	w.wantUsed("default=4")
}

func TestAGangLeavesADeadNodeThoughItsPodThereNeverStops(t *testing.T) {
	w := newWorld(t, config.Capacity{}, nodes(1, "a", "b", "c")...)
	w.create(job("j", q, 2, 1))
	w.lingers = func(p *corev1.Pod) bool { return p.Spec.NodeName == "a" }
	edit(w, "a", func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown })
	w.deletePod(w.livePods("j")[0])
	w.pass(70 * time.Second)
	w.wantOn("j", "a b c")
	w.wantEvent("j Restarting: the node a can no longer take its member")
	w.wantUsed("default=2")
}

func TestMembersWithAHostPortGetANodeEach(t *testing.T) {
	w := newWorld(t, config.Capacity{}, nodes(8, "a", "b")...)
	w.create(with(job("j", q, 2, 1), func(j *batchv1.Job) {
		j.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
	}))
	w.wantOn("j", "a b")
}

func TestALonePodWithAVolumeIsLeftToTheSchedulerAndCountedWhereItLands(t *testing.T) {
	w := newWorld(t, config.Capacity{}, nodes(1, "a", "b")...)
	w.refuses = func(node string) bool { return node == "a" }
	w.create(with(pod("stateful", q, 1), func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
	}))
	w.refuses = nil
	w.create(pod("next", q, 1))
	w.wantOn("", "a b")
	w.wantOn("next", "a")
}

func TestRoomThatAnotherTakesFirstIsNotUsed(t *testing.T) {
	w := newWorld(t, config.Capacity{}, nodes(1, "a", "b")...)
	w.store(job("j", q, 2, 1))
	w.step(1)
	w.create(with(pod("other", "", 1), func(p *corev1.Pod) { p.Spec.NodeName = "b" }))
	if pods := w.livePods("j"); len(pods) > 0 || len(w.writes) != 2 {
		t.Errorf("it has %d pods after %q", len(pods), w.writes)
	}
	w.exit("other", 0)
	w.wantOn("j", "a b")
}
