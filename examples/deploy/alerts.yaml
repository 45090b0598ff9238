# Prometheus rules for replicas that are scraped as the job "gateway".
groups:
  - name: gateway
    rules:
      - alert: GatewayDown
        expr: absent(up{job="gateway"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers its scrape.

      - alert: GatewayStoreUnreachable
        expr: gateway_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store. It hears of no revoked key, and its usage waits in memory."

      - alert: GatewayServerErrors
        expr: |
          sum(rate(gateway_requests_total{status=~"5..", route!~"/readiness|/health|/metrics"}[5m]))
            / sum(rate(gateway_requests_total{route!~"/readiness|/health|/metrics"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: More than 5% of requests get a server error.

      # A stream that fails has had its 200 already, so the rule above does not see it.
      - alert: GatewayRunsFailing
        expr: |
          sum by (model) (rate(gateway_runs_total{status="failed"}[5m]))
            / sum by (model) (rate(gateway_runs_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 10% of the runs of {{ $labels.model }} fail.

      - alert: GatewayUpstreamUnhealthy
        expr: min by (model, upstream) (gateway_upstream_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The upstream {{ $labels.upstream }} is set aside.

      - alert: GatewaySlowFirstToken
        expr: histogram_quantile(0.95, sum by (model, le) (rate(gateway_time_to_first_token_seconds_bucket[5m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One in twenty runs of {{ $labels.model }} waits over 30 seconds for its first output.

      - alert: GatewayRunsLost
        expr: sum(increase(gateway_recoveries_total{outcome="ended"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A replica has died with runs that could not be resumed.
