apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front}
spec:
  gatewayClassName: CLASS
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - {name: one, protocol: HTTPS, port: 443, hostname: one.secure.example, tls: {certificateRefs: [{name: one}]}}
    - {name: two, protocol: HTTPS, port: 443, hostname: two.secure.example, tls: {certificateRefs: [{name: two}]}}
    - {name: far, protocol: HTTPS, port: 443, hostname: far.secure.example, tls: {certificateRefs: [{name: far, namespace: FAR}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: faulty}
spec:
  gatewayClassName: CLASS
  listeners:
    - {name: closed, protocol: HTTP, port: 81}
    - {name: tcp, protocol: TCP, port: 82}
    - {name: keyless, protocol: HTTPS, port: 443, hostname: keyless.example, tls: {certificateRefs: [{name: absent}]}}
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: red}
spec: {selector: {matchLabels: {app: red}}, targetPorts: [{number: 8000}]}
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: green}
spec: {selector: {matchLabels: {app: green}}, targetPorts: [{number: 8000}]}
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: foreign}
spec:
  selector: {matchLabels: {app: green}}
  targetPorts: [{number: 8000}]
  endpointPickerRef: {name: empty, port: {number: 80}, failureMode: FailOpen}
