# One pipeline in one namespace. docs/kubernetes.md says which Secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: headrace
labels:
  - pairs:
      app.kubernetes.io/name: headrace
    includeSelectors: true
images:
  - name: headrace
    newName: headrace # your registry's name for the image
    newTag: 0.1.0
resources:
  - namespace.yaml
  - ingest.yaml
  - compactor.yaml
  - deriver.yaml
  - master.yaml
  - worker.yaml
  - autoscaler.yaml
patches:
  - path: every-role.yaml
    target:
      kind: Deployment|StatefulSet
# The generated name changes with the content, so editing the config restarts the pods.
configMapGenerator:
  - name: headrace-config
    files:
      - headrace.toml
