# The reference picker for the pool POOL. It listens on every address, so each needs a PORT of its own.
apiVersion: apps/v1
kind: Deployment
metadata: {name: POOL-picker}
spec:
  selector: {matchLabels: {app: POOL-picker}}
  template:
    metadata: {labels: {app: POOL-picker}}
    spec:
      serviceAccountName: default
      containers:
        - name: picker
          image: lwepp
          args: [--pool-name=POOL, --pool-namespace=pools, --grpc-port=PORT, --grpc-health-port=0, --metrics-port=0]
          readinessProbe: {tcpSocket: {port: PORT}}
---
apiVersion: v1
kind: Service
metadata: {name: POOL-picker}
spec: {selector: {app: POOL-picker}, ports: [{port: 9002, targetPort: PORT, appProtocol: http2}]}
