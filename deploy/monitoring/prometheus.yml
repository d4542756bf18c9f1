# For the Compose profile `monitoring`. See docs/monitoring.md.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: boxcar-triton
    static_configs:
      - targets: ["boxcar:8002"]
  - job_name: boxcar-gateway
    authorization:
      credentials_file: /tmp/boxcar-key
    static_configs:
      - targets: ["boxcar:5000"]
