global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: reach-control
    static_configs:
      - targets: ["control:9464"]
  - job_name: reach-sidecar
    static_configs:
      - targets: ["gateway:9464", "sidecar-a:9464", "sidecar-b:9464"]
