object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: offcpud
    scrape_interval: 30s
    # The daemon answers at its first drain after the interval.
    scrape_timeout: 45s
    static_configs:
      - targets: ["127.0.0.1:9747"]
    # Parca keeps no labels of samples, so idle time can only be left out here.
    # params:
    #   no-idle: ["true"]
    # Off loopback, the daemon asks for its token.
    # authorization:
    #   credentials_file: /etc/parca/offcpud-token
    profiling_config:
      pprof_config:
        offcpu: {enabled: true, path: /debug/pprof/store, delta: true}
        # Go's own profiles, which Parca scrapes unless told not to.
        block: {enabled: false}
        goroutine: {enabled: false}
        memory: {enabled: false}
        mutex: {enabled: false}
        process_cpu: {enabled: false}
