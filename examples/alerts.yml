# Prometheus alert rules for the metrics that --http-port serves. See docs/monitoring.md.
groups:
  - name: bloomgate
    rules:
      # The present rate is an estimate, hence the margin.
      - alert: BloomgateErrorRateAboveTarget
        expr: bloomgate_filter_current_error_rate > 1.25 * bloomgate_filter_error_rate
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Filter {{ $labels.key }} on {{ $labels.instance }} gives more false positives than it was reserved for.
          action: Rebuild it with a larger capacity, in the native layout.

      # Counted for the whole server, since a guard that is missing has no series of its own.
      - alert: BloomgateGuardNotReady
        expr: rate(bloomgate_guard_unready_lookups_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: BF.GUARD on {{ $labels.instance }} lets lookups through to the database.
          action: Fill the filter with `bloomgate load`. The server's log names it.

      - alert: BloomgateLogFailing
        expr: bloomgate_log_failing == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write its log, and refuses writes."
          action: Free or repair the disk of the data directory.

      - alert: BloomgateReplicaOutOfSync
        expr: bloomgate_replica_out_of_sync == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Replica {{ $labels.instance }} is not in sync with its primary.
          action: See master_link_error in its INFO replication.

      - alert: BloomgateSuperseded
        expr: bloomgate_superseded == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} refuses writes, since another server may have taken its place."
          action: Start or reconnect its replicas. Its log says what to type if they are gone.
