# For `promtool test rules`. Every alert fires on the second set of series, and none on the first.
rule_files: [../../examples/deploy/alerts.yaml]
tests:
  - name: healthy, while a replica drains
    interval: 1m
    input_series:
      - {series: 'up{job="gateway"}', values: 1x20}
      - {series: 'gateway_store_healthy', values: 1x20}
      - {series: 'gateway_requests_total{route="/responses", status="200"}', values: 0+10x20}
      - {series: 'gateway_requests_total{route="/readiness", status="503"}', values: 0+30x20}
      - {series: 'gateway_runs_total{model="m", status="completed"}', values: 0+10x20}
      - {series: 'gateway_upstream_healthy{model="m", upstream="m/1"}', values: 1x20}
      - {series: 'gateway_time_to_first_token_seconds_bucket{model="m", le="1.0"}', values: 0+10x20}
      - {series: 'gateway_time_to_first_token_seconds_bucket{model="m", le="+Inf"}', values: 0+10x20}
      - {series: 'gateway_recoveries_total{outcome="resumed"}', values: 0+1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: broken in every way
    interval: 1m
    input_series:
      - {series: 'up{job="gateway"}', values: 0x20}
      - {series: 'gateway_store_healthy', values: 0x20}
      - {series: 'gateway_requests_total{route="/responses", status="502"}', values: 0+10x20}
      - {series: 'gateway_runs_total{model="m", status="failed"}', values: 0+10x20}
      - {series: 'gateway_upstream_healthy{model="m", upstream="m/1"}', values: 0x20}
      - {series: 'gateway_time_to_first_token_seconds_bucket{model="m", le="30.0"}', values: 0x20}
      - {series: 'gateway_time_to_first_token_seconds_bucket{model="m", le="60.0"}', values: 0+10x20}
      - {series: 'gateway_time_to_first_token_seconds_bucket{model="m", le="+Inf"}', values: 0+10x20}
      - {series: 'gateway_recoveries_total{outcome="ended"}', values: 0+1x20}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 7}]
