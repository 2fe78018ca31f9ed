# A spool is the only copy of rows that Kafka does not have yet, so each node keeps its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: headrace-ingest
spec:
  replicas: 2
  serviceName: headrace-ingest
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Retain, whenScaled: Retain }
  selector:
    matchLabels: { app.kubernetes.io/component: ingest }
  template:
    metadata:
      labels: { app.kubernetes.io/component: ingest }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: ingest }
      containers:
        - name: headrace
          args: [ingest, --config, /etc/headrace/config/headrace.toml]
          env:
            - { name: HEADRACE__TABLE__KEYS, value: /etc/headrace/keys/keys.toml }
            - { name: HEADRACE__INGEST__SPOOL, value: /var/lib/headrace/spool }
          lifecycle:
            # The Service stops sending requests here before the node starts to refuse them.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: keys, mountPath: /etc/headrace/keys, readOnly: true }
            - { name: spool, mountPath: /var/lib/headrace }
      volumes:
        - name: keys
          secret: { secretName: headrace-keys, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 16Gi } # twice `[ingest].spool_limit`
---
apiVersion: v1
kind: Service
metadata:
  name: headrace-ingest
spec:
  selector: { app.kubernetes.io/component: ingest }
  ports:
    - { name: https, port: 7400, targetPort: https }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: headrace-ingest
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: ingest }
