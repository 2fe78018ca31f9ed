# The autoscaler sets the number of replicas. Trainers reach each worker at its pod's address.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace-worker
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
    spec:
      containers:
        - name: headrace
          args:
            - worker
            - --config=/etc/headrace/config/headrace.toml
            - --master=https://headrace-master:7400
            - --advertise=https://$(POD_IP):7400
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: HEADRACE_TOKEN
              valueFrom:
                secretKeyRef: { name: headrace-worker-token, key: token }
            - { name: HEADRACE_CA_FILE, value: /etc/headrace/tls/ca.crt }
            - { name: HEADRACE_TLS_NAME, value: headrace-master.headrace.svc }
            - { name: HEADRACE__TABLE__KEYS, value: /etc/headrace/keys/keys.toml }
            # With no CPU limit, the default would be a thread for each of the node's cores.
            - name: HEADRACE__WORKER__THREADS
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
            - { name: HEADRACE__WORKER__MEMORY, value: 1GiB }
            - { name: HEADRACE__WORKER__CACHE__FOLDER, value: /var/cache/headrace }
            - { name: HEADRACE__WORKER__CACHE__SIZE, value: 8GiB }
          resources:
            requests: { cpu: "4", memory: 2Gi, ephemeral-storage: 10Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: keys, mountPath: /etc/headrace/keys, readOnly: true }
            - { name: cache, mountPath: /var/cache/headrace }
      volumes:
        - name: keys
          secret: { secretName: headrace-keys, defaultMode: 0440 }
        - name: cache
          emptyDir: { sizeLimit: 10Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: headrace-worker
spec:
  maxUnavailable: 25%
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
