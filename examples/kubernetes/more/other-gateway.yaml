# For model.yaml behind someone else's Gateway: the pool, now with this gateway as its picker, and a route to it.
# Apply it in the namespace of a release named headway that has picker.enabled=true.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: chat
spec:
  selector:
    matchLabels: {app: chat}
  targetPorts: [{number: 8000}]
  endpointPickerRef:
    name: headway-picker
    port: {number: 9002}
    # FailOpen keeps serving while the picker is down, but then no tenant's key is checked.
    failureMode: FailClose
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: chat
spec:
  parentRefs: [{name: your-gateway}]
  rules:
    - matches: [{path: {type: PathPrefix, value: /v1}}]
      backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: chat}
