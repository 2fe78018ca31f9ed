# Scrapes one pipeline. The rules and the dashboard take each scrape job whose name starts with
# "headrace" for a pipeline, so list all of its processes in one job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: headrace
    static_configs:
      - targets: ["127.0.0.1:7400"]
    # With TLS and tokens:
    # scheme: https
    # tls_config: { ca_file: ca.crt }
    # authorization: { credentials_file: observe.token }
