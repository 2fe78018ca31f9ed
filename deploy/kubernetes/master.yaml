# The master gets no keys. There is only ever one: two would each see some of the ranks and workers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace-master
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/component: master }
  template:
    metadata:
      labels: { app.kubernetes.io/component: master }
    spec:
      containers:
        - name: headrace
          args: [master, --config, /etc/headrace/config/headrace.toml]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: headrace-master
spec:
  selector: { app.kubernetes.io/component: master }
  ports:
    - { name: https, port: 7400, targetPort: https }
