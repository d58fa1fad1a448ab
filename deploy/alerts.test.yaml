# Each rule fires on the trouble that it names, and none fires on a healthy replica.
rule_files: [alerts.yaml]
tests:
  - name: a healthy replica raises nothing
    interval: 1m
    input_series:
      - {series: 'berth_ready{job="berth"}', values: 1x60}
      - {series: 'berth_commit_failures_total{job="berth"}', values: 0x55 1x4}
      - {series: 'berth_engine_panics_total{job="berth"}', values: 0x60}
      - {series: 'berth_stage_duration_seconds_bucket{job="berth",stage="commit",le="0.1"}', values: 0+100x60}
      - {series: 'berth_stage_duration_seconds_bucket{job="berth",stage="commit",le="+Inf"}', values: 0+100x60}
      - {series: 'berth_lease_changes_total{job="berth",change="lost"}', values: 0x55 10x4}
      - {series: 'berth_leases_held{job="berth"}', values: 10x60}
      - {series: 'berth_grpc_calls_total{job="berth",code="OK"}', values: 0+100x60}
      - {series: 'berth_grpc_calls_total{job="berth",code="UNAVAILABLE"}', values: 0+1x60}
      - {series: 'berth_queue_depth{job="berth"}', values: 50x60}
      - {series: 'berth_schedule_attempts_total{job="berth",outcome="placed"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 60m, exp_samples: []}

  - name: a replica in every kind of trouble raises every alert
    interval: 1m
    input_series:
      - {series: 'berth_ready{job="berth"}', values: 0x60}
      - {series: 'berth_commit_failures_total{job="berth"}', values: 0+1x60}
      - {series: 'berth_engine_panics_total{job="berth"}', values: 0x30 1x30}
      - {series: 'berth_stage_duration_seconds_bucket{job="berth",stage="commit",le="0.1"}', values: 0+50x60}
      - {series: 'berth_stage_duration_seconds_bucket{job="berth",stage="commit",le="2"}', values: 0+100x60}
      - {series: 'berth_stage_duration_seconds_bucket{job="berth",stage="commit",le="+Inf"}', values: 0+100x60}
      - {series: 'berth_lease_changes_total{job="berth",change="lost"}', values: 0+10x60}
      - {series: 'berth_leases_held{job="berth"}', values: 10x60}
      - {series: 'berth_grpc_calls_total{job="berth",code="OK"}', values: 0+100x60}
      - {series: 'berth_grpc_calls_total{job="berth",code="UNAVAILABLE"}', values: 0+20x60}
      - {series: 'berth_grpc_calls_total{job="berth",code="RESOURCE_EXHAUSTED"}', values: 0+5x60}
      - {series: 'berth_queue_depth{job="berth"}', values: 50x60}
      - {series: 'berth_schedule_attempts_total{job="berth",outcome="placed"}', values: 7x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="BerthDown"}', value: 1}
          - {labels: '{alertname="BerthReplicaNotReady"}', value: 1}
          - {labels: '{alertname="BerthCommitsFailing"}', value: 1}
          - {labels: '{alertname="BerthEnginePanicked"}', value: 1}
          - {labels: '{alertname="BerthCommitsSlow"}', value: 1}
          - {labels: '{alertname="BerthLeasesLost"}', value: 1}
          - {labels: '{alertname="BerthCallsFailing"}', value: 1}
          - {labels: '{alertname="BerthAtItsLimits"}', value: 1}
          - {labels: '{alertname="BerthQueueStalled"}', value: 1}
