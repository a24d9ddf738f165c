rule_files:
  - rules.yml

scrape_configs:
  - job_name: offcpud
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:9747"]
