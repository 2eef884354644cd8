# An HPA scales the Deployment to the gateway's number. The pool has no workload, and min: 1.
# Prometheus must scrape the pods of the role control, and an adapter must offer this as an external metric:
#   max by (pool) (headway_pool_wanted_replicas)
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric:
          name: headway_pool_wanted_replicas
          selector:
            matchLabels: {pool: chat}
        target: {type: AverageValue, averageValue: "1"}
