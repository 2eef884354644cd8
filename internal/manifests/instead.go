package manifests

const (
	passes       = "is not honoured: a workload that fits may pass one that does not, which may later evict it"
	noChecks     = "is not honoured: a workload is admitted once it has quota and nodes, and new nodes are asked for when it has none"
	oneLine      = "is not honoured: within a queue the order is priority, then age"
	flavorsOrder = "is not honoured: flavors are tried in order for free room, borrowed or not, before anything is evicted"
)

// substitutes say what happens in the place of the fields that we know of and do not act on.
var substitutes = map[string]string{
	"ClusterQueue spec.queueingStrategy":                                   passes,
	"ClusterQueue spec.admissionChecks":                                    noChecks,
	"ClusterQueue spec.admissionChecksStrategy":                            noChecks,
	"ClusterQueue spec.admissionScope.admissionMode":                       oneLine,
	"ClusterQueue spec.concurrentAdmissionPolicy":                          "is not honoured: a workload stays on the flavor that it started on",
	"ClusterQueue spec.flavorFungibility.whenCanBorrow":                    flavorsOrder,
	"ClusterQueue spec.flavorFungibility.whenCanPreempt":                   flavorsOrder,
	"ClusterQueue spec.flavorFungibility.preference":                       flavorsOrder,
	"ClusterQueue spec.preemption.borrowWithinCohort.policy":               "is not honoured: a queue that borrows evicts by fair shares, whatever the workloads' priorities",
	"ClusterQueue spec.preemption.borrowWithinCohort.maxPriorityThreshold": "is not honoured: no priority shields a workload that borrows",
	"LocalQueue spec.fairSharing.weight":                                   oneLine,
	"ResourceFlavor spec.nodeTaints":                                       "is not honoured: pods must tolerate the taints that the nodes really have",
	"ResourceFlavor spec.tolerations":                                      "is not honoured: no tolerations are added to pods, so they need their own",
	"Queue spec.dequeueStrategy":                                           passes,
	"Queue spec.affinity":                                                  "is not honoured: pods go to any node that their own selectors allow",
	"Queue spec.extendClusters":                                            "is not honoured: workloads run in this cluster only",
	"Queue spec.type":                                                      "is not honoured: all queues are alike",
}

func instead(kind, path string) string {
	if text, ok := substitutes[kind+" "+path]; ok {
		return text
	} else if kind == "ComputeClass" {
		return "has no part in Headway's requests for nodes, and is left to the node autoscaler"
	}
	return "is not understood, and is taken as not set"
}
