# For `promtool test rules`. Each case has a series that must fire and one that must not.
rule_files:
  - ../deploy/prometheus/rules.yml

tests:
  - interval: 1m
    input_series:
      - series: offcpud_incident_start_timestamp_seconds{instance="a:9747",incident="1-1",cgroup="/db",service=":5432"}
        values: 9 9 9 stale
      - series: offcpud_incident_start_timestamp_seconds{instance="b",address="10.1.0.7:9747",incident="2-1",cgroup="/job",service="cron"}
        values: _ _ _ 99 99
    alert_rule_test:
      - alertname: IncidentOpen
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:9747", incident: 1-1, cgroup: /db, service: ":5432"}
            exp_annotations:
              summary: ":5432 in /db on a:9747 is held up"
              page: http://a:9747/?incident=1-1
      - alertname: IncidentOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, address: "10.1.0.7:9747", incident: 2-1, cgroup: /job, service: cron}
            exp_annotations:
              summary: cron in /job on b is held up
              page: http://10.1.0.7:9747/?incident=2-1

  - interval: 1m
    input_series:
      - series: offcpud_wait_reason_seconds_total{instance="a",cgroup="/tight",reason="throttled",idle="false"}
        values: 0+30x30
      - series: offcpud_wait_reason_seconds_total{instance="a",cgroup="/roomy",reason="throttled",idle="false"}
        values: 0+6x30
      - series: offcpud_wait_reason_seconds_total{instance="a",cgroup="/pool",reason="condvar",idle="true"}
        values: 0+600x30
    promql_expr_test:
      - expr: count(cgroup_reason:offcpud_stalled_threads:rate5m)
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 2}]
    alert_rule_test:
      - {alertname: CgroupThrottled, eval_time: 8m, exp_alerts: []}
      - alertname: CgroupThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /tight, reason: throttled}
            exp_annotations: {summary: /tight on a waits for its CPU quota}

  - interval: 1m
    input_series:
      - {series: 'offcpud_runqueue_latency_seconds_bucket{instance="busy",le="0.016777216"}', values: 0+90x30}
      - {series: 'offcpud_runqueue_latency_seconds_bucket{instance="busy",le="0.033554432"}', values: 0+100x30}
      - {series: 'offcpud_runqueue_latency_seconds_bucket{instance="busy",le="+Inf"}', values: 0+100x30}
      - {series: 'offcpud_runqueue_latency_seconds_bucket{instance="calm",le="0.016777216"}', values: 0+999x30}
      - {series: 'offcpud_runqueue_latency_seconds_bucket{instance="calm",le="0.033554432"}', values: 0+1000x30}
      - {series: 'offcpud_runqueue_latency_seconds_bucket{instance="calm",le="+Inf"}', values: 0+1000x30}
    alert_rule_test:
      - alertname: RunQueueLatencyHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: busy}
            exp_annotations: {summary: Threads on busy wait over 20 ms for a CPU}

  - interval: 1m
    input_series:
      - series: offcpud_cgroup_longest_open_wait_seconds{instance="a",cgroup="/nfs",kind="uninterruptible"}
        values: 0+60x10
      - series: offcpud_cgroup_longest_open_wait_seconds{instance="a",cgroup="/db",kind="lock"}
        values: 0+60x10
    alert_rule_test:
      - {alertname: UninterruptibleTaskStuck, eval_time: 2m, exp_alerts: []}
      - alertname: UninterruptibleTaskStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cgroup: /nfs, kind: uninterruptible}
            exp_annotations: {summary: A thread of /nfs on a is stuck in state D}

  - interval: 1m
    input_series:
      - series: offcpud_wait_reason_seconds_total{instance="a",cgroup="/jumps",reason="lock",idle="false"}
        values: 0+30x130 4200+300x30
      - series: offcpud_wait_reason_seconds_total{instance="a",cgroup="/new",reason="lock",idle="false"}
        values: _x130 0+300x30
      - series: offcpud_wait_reason_seconds_total{instance="a",cgroup="/steady",reason="lock",idle="false"}
        values: 0+300x160
    alert_rule_test:
      - {alertname: LockWaitsJumped, eval_time: 125m, exp_alerts: []}
      - alertname: LockWaitsJumped
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /jumps, reason: lock}
            exp_annotations: {summary: Lock waits of /jumps on a have tripled}
          - exp_labels: {severity: warning, instance: a, cgroup: /new, reason: lock}
            exp_annotations: {summary: Lock waits of /new on a have tripled}

  - interval: 1m
    input_series:
      - {series: 'offcpud_lost_records_total{instance="losing"}', values: 0+5x30}
      - {series: 'offcpud_lost_records_total{instance="once"}', values: 0 7+0x30}
      - {series: 'up{job="offcpud",instance="gone"}', values: 0+0x30}
      - {series: 'up{job="offcpud",instance="once"}', values: 1+0x30}
      - {series: 'offcpud_history_paused{instance="full"}', values: 1+0x30}
      - {series: 'offcpud_history_paused{instance="once"}', values: 1 0+0x30}
      - {series: 'offcpud_last_drain_timestamp_seconds{instance="stuck"}', values: 9+0x30}
      - {series: 'offcpud_last_drain_timestamp_seconds{instance="once"}', values: 0+60x30}
    alert_rule_test:
      - alertname: OffcpudHistoryPaused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: offcpud on full cannot write its history}
      - alertname: OffcpudCaptureStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck}
            exp_annotations: {summary: "offcpud on stuck answers, but has no new waits"}
      - alertname: OffcpudLosingSamples
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: losing}
            exp_annotations: {summary: offcpud on losing cannot keep up}
      - alertname: OffcpudDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: offcpud, instance: gone}
            exp_annotations: {summary: offcpud on gone does not answer}
