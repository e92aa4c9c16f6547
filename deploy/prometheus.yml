global:
  scrape_interval: 5s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: blocksieve
    authorization:
      credentials: local-metrics-token
    static_configs:
      - targets: ["blocksieve:2490"]
