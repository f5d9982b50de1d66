# Prometheus loads this file as it is. The value monitoring.prometheusRule wraps it for the Operator.
groups:
  - name: toporoute
    rules:
      - alert: ToporouteDown
        expr: absent(up{job="toporoute"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so annotated workloads and policy namespaces cannot be admitted.
      - alert: ToporouteFailingReviews
        expr: sum(increase(toporoute_requests_total{code=~"5.."}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Reviews have failed inside the webhook. Its log has the cause.
      - alert: ToporouteGangWaitsBesideRoom
        expr: max(toporoute_gangs_waiting_beside_room) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A workload has room to start in, and does not. `toporoute status` names it and says why.
      - alert: ToporouteSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(toporoute_request_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One review in a hundred takes over a second. Check the API server's latency on Leases.
      - alert: ToporouteSnapshotStale
        expr: toporoute_snapshot_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The view of the cluster is out of date. Check the webhook's access to the API server.
      - alert: ToporouteCertificateExpiring
        expr: toporoute_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The served certificate has under 14 days left, so its renewal is failing.
      - alert: ToporouteCertificateNotMaintained
        expr: rate(toporoute_certificate_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate cannot be read, renewed or published. The last good one is still served.
      - alert: ToporouteWorkersDying
        expr: increase(toporoute_worker_restarts_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Workers keep dying. Check the log and the memory limit.
