# Two replicas of vLLM, and the pool of their pods. Apply it in a namespace that the gateway watches.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 2
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      terminationGracePeriodSeconds: 150
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.32.0
          args: [Qwen/Qwen3-0.6B, --served-model-name, chat, --enable-prompt-tokens-details]
          ports: [{containerPort: 8000}]
          resources:
            limits: {nvidia.com/gpu: 1}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
          # A terminating pod gets no new request. This is the time that its open streams have.
          lifecycle:
            preStop:
              exec: {command: [sleep, "120"]}
---
# With no endpointPickerRef, the gateway that routes to it picks the replicas.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: chat
spec:
  selector:
    matchLabels: {app: chat}
  targetPorts: [{number: 8000}]
