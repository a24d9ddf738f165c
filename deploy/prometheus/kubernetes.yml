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
      - source_labels: [__address__]
        target_label: pod_address
    # Only incidents keep the pod's address, for the link in their alert.
    metric_relabel_configs:
      - source_labels: [__name__, pod_address]
        regex: offcpud_incident_start_timestamp_seconds;(.*)
        target_label: address
      - regex: pod_address
        action: labeldrop
