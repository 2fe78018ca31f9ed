apiVersion: v1
kind: Namespace
metadata:
  name: headrace
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Headrace never calls the Kubernetes API. Bind this account to a cloud role to reach S3 without keys.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: headrace
automountServiceAccountToken: false
