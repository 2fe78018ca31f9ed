# What all five roles share. Kustomize merges it into each, whatever its kind and name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  template:
    spec:
      serviceAccountName: headrace
      enableServiceLinks: false
      # Longer than the pause before SIGTERM plus `[server].drain_timeout`.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: headrace
          image: headrace
          ports:
            - { name: https, containerPort: 7400 }
          env:
            - { name: HEADRACE_LOG_FORMAT, value: json }
            - { name: HEADRACE__SERVER__LISTEN, value: "0.0.0.0:7400" }
            - { name: HEADRACE__SERVER__TLS_CERT, value: /etc/headrace/tls/tls.crt }
            - { name: HEADRACE__SERVER__TLS_KEY, value: /etc/headrace/tls/tls.key }
            - { name: HEADRACE__SERVER__TOKENS, value: /etc/headrace/tokens/tokens.toml }
          envFrom:
            - secretRef: { name: headrace-environment }
          startupProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 5
            timeoutSeconds: 3
          # /healthz does not depend on Kafka or the store, so their outages restart nothing.
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/headrace/config, readOnly: true }
            - { name: tls, mountPath: /etc/headrace/tls, readOnly: true }
            - { name: tokens, mountPath: /etc/headrace/tokens, readOnly: true }
      volumes:
        - name: config
          configMap: { name: headrace-config }
        - name: tls
          secret: { secretName: headrace-tls, defaultMode: 0440 }
        - name: tokens
          secret: { secretName: headrace-tokens, defaultMode: 0440 }
