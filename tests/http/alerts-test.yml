# For `promtool test rules`: each alert fires for the server in trouble, and for no other.
rule_files:
  - ../../examples/alerts.yml

tests:
  - interval: 30s
    input_series:
      - series: bloomgate_filter_error_rate{instance="a", key="overfull"}
        values: 0.01+0x40
      - series: bloomgate_filter_current_error_rate{instance="a", key="overfull"}
        values: 0.03+0x40
      - series: bloomgate_filter_error_rate{instance="a", key="just-full"}
        values: 0.01+0x40
      - series: bloomgate_filter_current_error_rate{instance="a", key="just-full"}
        values: 0.011+0x40
      - series: bloomgate_guard_unready_lookups_total{instance="a"}
        values: 0+100x40
      - series: bloomgate_guard_unready_lookups_total{instance="b"}
        values: 0+100x3 300+0x36
      - series: bloomgate_superseded{instance="a"}
        values: 1+0x40
      - series: bloomgate_superseded{instance="b"}
        values: 1+0x1 0+0x38
      - series: bloomgate_log_failing{instance="a"}
        values: 1+0x40
      - series: bloomgate_log_failing{instance="b"}
        values: 0+0x40
      - series: bloomgate_replica_out_of_sync{instance="a"}
        values: 1+0x40
      - series: bloomgate_replica_out_of_sync{instance="b"}
        values: 0+0x18 1+0x21
    alert_rule_test:
      - alertname: BloomgateErrorRateAboveTarget
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, key: overfull }
            exp_annotations:
              summary: Filter overfull on a gives more false positives than it was reserved for.
              action: Rebuild it with a larger capacity, in the native layout.
      - alertname: BloomgateGuardNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: BF.GUARD on a lets lookups through to the database.
              action: Fill the filter with `bloomgate load`. The server's log names it.
      - alertname: BloomgateLogFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a cannot write its log, and refuses writes.
              action: Free or repair the disk of the data directory.
      - alertname: BloomgateReplicaOutOfSync
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: Replica a is not in sync with its primary.
              action: See master_link_error in its INFO replication.
      - alertname: BloomgateSuperseded
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a refuses writes, since another server may have taken its place.
              action: Start or reconnect its replicas. Its log says what to type if they are gone.
