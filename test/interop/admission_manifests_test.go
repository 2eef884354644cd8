//go:build interop

package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/manifests"
)

const teamQueue = `apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata: {name: team}
spec:
  namespaceSelector: {}
  queueingStrategy: StrictFIFO
  stopPolicy: %s
  resourceGroups: [{coveredResources: [nvidia.com/gpu], flavors: [{name: fast, resources: [{name: nvidia.com/gpu, nominalQuota: 2}]}]}]`

const aroundTeamQueue = `{apiVersion: kueue.x-k8s.io/v1beta1, kind: ResourceFlavor, metadata: {name: fast}, spec: {nodeLabels: {speed: fast}}}
---
{apiVersion: kueue.x-k8s.io/v1beta1, kind: LocalQueue, metadata: {name: ours}, spec: {clusterQueue: team}}
---
{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: lab}, spec: {capability: {nvidia.com/gpu: 2}}}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: switch}
spec: {tier: 1, tierName: leaf, members: [{type: Node, selector: {regexMatch: {pattern: "^slow-[02]$"}}}]}`

// testManifests has each kind served in its oldest version only.
func testManifests(t *testing.T, c *cluster) {
	for _, k := range manifests.Kinds {
		c.installCRD(t, k.Group+"/"+k.Versions[len(k.Versions)-1], k.Kind, k.Resource, map[bool]string{true: "Namespaced", false: "Cluster"}[k.Namespaced])
	}
	n := c.installAdmitter(t, "manifests", "")
	for _, name := range []string{"slow-0", "slow-1", "slow-2", "fast-0", "fast-1"} {
		must(t, n.addNode(gpuNode(name, 1, map[string]string{"pool": "all", "speed": name[:4]})))
	}
	n.apply(t, aroundTeamQueue, fmt.Sprintf(teamQueue, "Hold"), gangJob("team", "labels: {kueue.x-k8s.io/queue-name: ours}", 2, inPool("all", 1)))
	n.awaitDescribed(t, "job/team", "the ClusterQueue team has the stopPolicy Hold")
	n.apply(t, fmt.Sprintf(teamQueue, "None"))
	if nodes := nodesOf(n.awaitPods(t, "app=team", 2)); nodes != "fast-0 fast-1" {
		t.Errorf("it runs on %s, and not on its queue's flavor", nodes)
	}

	n.apply(t, gangJob("lab", "labels: {kueue.x-k8s.io/queue-name: lab}, annotations: {kueue.x-k8s.io/podset-required-topology: leaf}", 2, inPool("all", 1)))
	if nodes := nodesOf(n.awaitPods(t, "app=lab", 2)); nodes != "slow-0 slow-2" {
		t.Errorf("it runs on %s, and not under one HyperNode", nodes)
	}

	n.apply(t, fmt.Sprintf(teamQueue, "HoldAndDrain"))
	n.awaitPods(t, "app=team", 0)
	if note := "ClusterQueue team, spec.queueingStrategy: is not honoured"; !strings.Contains(n.awaitLeader(t).workload.log(), note) {
		t.Errorf("the leader has not logged %q", note)
	}
}
