rule_files:
  - rules.yml

scrape_configs:
  - job_name: offcpud
    scrape_interval: 30s
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [offcpud]
    # No `namespace` or `pod` is added here: those labels name the profiled pods.
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
        regex: offcpud
        action: keep
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
