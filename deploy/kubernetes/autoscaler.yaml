# An average of 1 for each pod makes the replicas equal the metric. deploy/prometheus/adapter.yml
# publishes the metric to Kubernetes.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: headrace-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: headrace-worker }
  minReplicas: 1
  maxReplicas: 64
  metrics:
    - type: External
      external:
        metric: { name: headrace_workers_wanted }
        target: { type: AverageValue, averageValue: "1" }
  behavior:
    scaleUp: { stabilizationWindowSeconds: 0 }
    # The master damps the number itself. This only rides out a restart of the master.
    scaleDown: { stabilizationWindowSeconds: 60 }
