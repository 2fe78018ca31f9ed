# Compactors share the topic's partitions, and rebuild the join's state from Kafka when they start.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace-compactor
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: compactor }
  template:
    metadata:
      labels: { app.kubernetes.io/component: compactor }
    spec:
      containers:
        - name: headrace
          args: [compact, --config, /etc/headrace/config/headrace.toml]
          env:
            - { name: HEADRACE__TABLE__KEYS, value: /etc/headrace/keys/keys.toml }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: keys, mountPath: /etc/headrace/keys, readOnly: true }
            - { name: scratch, mountPath: /var/lib/headrace }
      volumes:
        - name: keys
          secret: { secretName: headrace-keys, defaultMode: 0440 }
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: headrace-compactor
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: compactor }
