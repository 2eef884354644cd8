apiVersion: v1
kind: List
items:
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: root}, spec: {weight: 1, reclaimable: false, guarantee: {}}}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: default}, spec: {parent: root, weight: 3, dequeueStrategy: traverse}}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: lab}
    spec:
      deserved: {nvidia.com/gpu: 16}
      capability: {nvidia.com/gpu: 32, cpu: 0, volcano.sh/vgpu-memory: 4000}
    status: {state: Closed}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: training}
    spec:
      parent: lab
      priority: 5
      reclaimable: false
      guarantee: {resource: {nvidia.com/gpu: 4}}
      affinity: {nodeGroupAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [fast]}}
  - apiVersion: topology.volcano.sh/v1alpha1
    kind: HyperNode
    metadata: {name: leaf-0}
    spec:
      tier: 1
      tierName: leaf
      members:
        - {type: Node, selector: {exactMatch: {name: b-9}}}
        - {type: Node, selector: {regexMatch: {pattern: ^a-}}}
  - apiVersion: topology.volcano.sh/v1alpha1
    kind: HyperNode
    metadata: {name: leaf-1}
    spec:
      tier: 1
      members: [{type: Node, selector: {labelMatch: {matchLabels: {row: "1"}}}}]
  - apiVersion: topology.volcano.sh/v1alpha1
    kind: HyperNode
    metadata: {name: spine}
    spec:
      tier: 2
      members:
        - {type: HyperNode, selector: {exactMatch: {name: leaf-0}}}
        - {type: HyperNode, selector: {exactMatch: {name: leaf-7}}}
