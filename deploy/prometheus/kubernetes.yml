# Scrapes the pods of deploy/kubernetes. Prometheus's account must be able to list and watch pods.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: headrace
    scheme: https
    tls_config:
      ca_file: /etc/prometheus/headrace/ca.crt
      server_name: headrace-master.headrace.svc
    authorization:
      credentials_file: /etc/prometheus/headrace/observe.token
    kubernetes_sd_configs:
      - role: pod
        namespaces: { names: [headrace] }
        selectors:
          - { role: pod, label: app.kubernetes.io/name=headrace, field: status.phase=Running }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: instance }
