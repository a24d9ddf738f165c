groups:
  - name: offcpud-recording
    rules:
      # Seconds of waiting per second: the mean number of threads that are held up.
      - record: cgroup_reason:offcpud_stalled_threads:rate5m
        expr: sum without (idle) (rate(offcpud_wait_reason_seconds_total{idle="false"}[5m]))
      - record: instance:offcpud_runqueue_latency_seconds:p99_rate5m
        expr: histogram_quantile(0.99, rate(offcpud_runqueue_latency_seconds_bucket[5m]))

  - name: offcpud-alerts
    rules:
      # The daemon has already waited for it to last. `address` is for an instance that is none.
      - alert: IncidentOpen
        expr: offcpud_incident_start_timestamp_seconds
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} in {{ $labels.cgroup }} on {{ $labels.instance }} is held up"
          page: "http://{{ or $labels.address $labels.instance }}/?incident={{ $labels.incident }}"

      - alert: CgroupThrottled
        expr: cgroup_reason:offcpud_stalled_threads:rate5m{reason="throttled"} > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} on {{ $labels.instance }} waits for its CPU quota"

      - alert: RunQueueLatencyHigh
        expr: instance:offcpud_runqueue_latency_seconds:p99_rate5m > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Threads on {{ $labels.instance }} wait over 20 ms for a CPU"

      - alert: UninterruptibleTaskStuck
        expr: offcpud_cgroup_longest_open_wait_seconds{kind="uninterruptible"} > 120
        labels: {severity: critical}
        annotations:
          summary: "A thread of {{ $labels.cgroup }} on {{ $labels.instance }} is stuck in state D"

      # `unless` lets it fire for a cgroup that had no such series an hour ago.
      - alert: LockWaitsJumped
        expr: >
          cgroup_reason:offcpud_stalled_threads:rate5m{reason="lock"} > 1
          unless
          cgroup_reason:offcpud_stalled_threads:rate5m{reason="lock"}
            <= 3 * (cgroup_reason:offcpud_stalled_threads:rate5m{reason="lock"} offset 1h)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Lock waits of {{ $labels.cgroup }} on {{ $labels.instance }} have tripled"

      - alert: OffcpudLosingSamples
        expr: >
          rate(offcpud_lost_records_total[5m]) > 0
          or rate(offcpud_untracked_threads_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "offcpud on {{ $labels.instance }} cannot keep up"

      - alert: OffcpudHistoryPaused
        expr: offcpud_history_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "offcpud on {{ $labels.instance }} cannot write its history"

      - alert: OffcpudCaptureStuck
        expr: changes(offcpud_last_drain_timestamp_seconds[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "offcpud on {{ $labels.instance }} answers, but has no new waits"

      - alert: OffcpudDown
        expr: up{job="offcpud"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "offcpud on {{ $labels.instance }} does not answer"
