# Make the token with: headroom token prometheus --role viewer | tail -n 1 > headroom.token
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: headroom
    scrape_interval: 1m
    scrape_timeout: 50s
    scheme: https
    metrics_path: /metrics  # Under a path: /headroom/metrics
    authorization:
      credentials_file: headroom.token
    static_configs:
      - targets: [headroom.example.org]
