apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: first}
spec:
  gatewayClassName: conformance
  listeners: [{name: http, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: second}
spec:
  gatewayClassName: conformance
  listeners: [{name: http, protocol: HTTP, port: 80, hostname: "*.second.example", allowedRoutes: {namespaces: {from: All}}}]
