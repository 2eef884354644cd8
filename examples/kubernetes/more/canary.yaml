# Gives a tenth of the requests to a second pool that serves the same name. It replaces the route of gateway.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat-next
spec:
  replicas: 1
  selector:
    matchLabels: {app: chat-next}
  template:
    metadata:
      labels: {app: chat-next}
    spec:
      terminationGracePeriodSeconds: 150
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.32.0
          args: [Qwen/Qwen3-1.7B, --served-model-name, chat, --enable-prompt-tokens-details]
          ports: [{containerPort: 8000}]
          resources:
            limits: {nvidia.com/gpu: 1}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
          lifecycle:
            preStop:
              exec: {command: [sleep, "120"]}
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: chat-next
spec:
  selector:
    matchLabels: {app: chat-next}
  targetPorts: [{number: 8000}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: chat
spec:
  parentRefs: [{name: inference}]
  rules:
    - matches: [{path: {type: PathPrefix, value: /v1}}]
      backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: chat, weight: 90}
        - {group: inference.networking.k8s.io, kind: InferencePool, name: chat-next, weight: 10}
