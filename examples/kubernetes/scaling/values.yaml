# For "helm install --values": the gateway scales the Deployment of ../model.yaml, from zero.
# To leave that to KEDA or an HPA, take out workload, and see keda.yaml or hpa.yaml.
config:
  pools:
    - name: chat
      models: [chat]
      pods: {inferencePool: chat}
      workload: {kind: Deployment, name: chat}
      replicas: {min: 0, max: 8}
      ttftTarget: 1s
