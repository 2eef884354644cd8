apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    headway-gateway.github.io/queue-name: research
  annotations:
    headway-gateway.github.io/podset-required-topology: rack
    headway-gateway.github.io/on-failure: restartJob
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: REGISTRY/train
          resources:
            limits: {nvidia.com/gpu: 8}
