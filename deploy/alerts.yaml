# Prometheus alert rules. BerthDown expects the scrape job to be called berth.
groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: absent(berth_ready{job="berth"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready, so nothing is scheduled. Check Postgres first.

      - alert: BerthReplicaNotReady
        expr: berth_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. It probably cannot reach Postgres, or write to it."

      - alert: BerthCommitsFailing
        expr: rate(berth_commit_failures_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Commits from {{ $labels.instance }} keep failing. Postgres may be full or read-only."

      - alert: BerthEnginePanicked
        expr: increase(berth_engine_panics_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hit a bug, and may have set a job aside. Its log says which."

      - alert: BerthCommitsSlow
        expr: >
          histogram_quantile(0.99, sum by (job, le) (rate(berth_stage_duration_seconds_bucket{stage="commit"}[5m])))
          > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One commit in a hundred takes over half a second. Check the database's disk and standbys.

      - alert: BerthLeasesLost
        expr: sum by (job) (increase(berth_lease_changes_total{change="lost"}[15m])) > 3 * sum by (job) (berth_leases_held)
        labels: {severity: warning}
        annotations:
          summary: Replicas keep losing their leases. They may be starved of CPU, or --lease-duration too short.

      - alert: BerthCallsFailing
        expr: >
          sum by (job) (rate(berth_grpc_calls_total{code=~"UNAVAILABLE|INTERNAL|UNKNOWN|DEADLINE_EXCEEDED"}[5m]))
          / sum by (job) (rate(berth_grpc_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of calls fail on Berth's side.

      - alert: BerthAtItsLimits
        expr: sum by (job) (rate(berth_grpc_calls_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls keep being refused for exceeding a limit, such as --max-calls.

      - alert: BerthQueueStalled
        expr: >
          sum by (job) (berth_queue_depth) > 0
          and sum by (job) (increase(berth_schedule_attempts_total{outcome="placed"}[30m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods wait and none has been placed for half an hour. Look for a stale or cordoned cluster.
