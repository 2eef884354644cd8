apiVersion: cloud.google.com/v1
kind: ComputeClass
metadata: {name: training}
spec:
  whenUnsatisfiable: ScaleUpAnyway
  nodePoolAutoCreation: {enabled: false}
  autoscalingPolicy: {consolidationDelayMinutes: 5}
  priorityDefaults: {location: {zones: [a, b]}}
  nodePoolConfig:
    nodeLabels: {team: vision}
    taints: [{key: team, value: vision, effect: NoSchedule}]
  priorities:
    - {gpu: {type: nvidia-h100-80gb, count: 8, driverVersion: default}, spot: true, priorityScore: 30}
    - machineType: a3-highgpu-8g
      priorityScore: 20
      location: {zones: [c]}
      reservations: {affinity: Specific, specific: [{name: ours}]}
    - machineFamily: a3
      priorityScore: 10
      flexStart: {enabled: true, nodeRecycling: {leadTimeSeconds: 600}}
      maxRunDurationSeconds: 86400
      capacityCheckWaitTimeSeconds: 3600
