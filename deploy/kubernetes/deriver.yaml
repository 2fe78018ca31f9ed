# The state can be rebuilt, but only by reading the whole table, so the deriver keeps its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: headrace-deriver
spec:
  replicas: 1
  serviceName: headrace-deriver
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Delete, whenScaled: Delete }
  selector:
    matchLabels: { app.kubernetes.io/component: deriver }
  template:
    metadata:
      labels: { app.kubernetes.io/component: deriver }
    spec:
      containers:
        - name: headrace
          args: [derive, --config, /etc/headrace/config/headrace.toml]
          env:
            - { name: HEADRACE__TABLE__KEYS, value: /etc/headrace/keys/keys.toml }
            - { name: HEADRACE__DERIVE__STATE, value: /var/lib/headrace/derive-state }
            - { name: HEADRACE__DERIVE__MEMORY, value: 1GiB }
          lifecycle:
            # The Service stops sending requests here before the deriver starts to refuse them.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: keys, mountPath: /etc/headrace/keys, readOnly: true }
            - { name: state, mountPath: /var/lib/headrace }
      volumes:
        - name: keys
          secret: { secretName: headrace-keys, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 64Gi } # grows with the rows that the table retains
---
apiVersion: v1
kind: Service
metadata:
  name: headrace-deriver
spec:
  selector: { app.kubernetes.io/component: deriver }
  ports:
    - { name: https, port: 7400, targetPort: https }
