# KEDA scales the Deployment to the gateway's number. The pool has no workload, and the chart has config.keda.token.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
spec:
  scaleTargetRef: {name: chat}
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: headway-keda.default.svc:9003
        pool: chat
        # A variable of the Deployment's first container.
        tokenFromEnv: HEADWAY_KEDA_TOKEN
