# alerts/rules.yaml for the Prometheus Operator. Written by `python -m tests.tools.prometheus_rule`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: audit-sidecar
spec:
  groups:
  - name: audit-sidecar
    rules:
    - alert: AuditSidecarDown
      expr: |
        up == 0
        and on (job, instance) last_over_time(audit_sidecar_request_duration_seconds_count[1d])
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: 'The sidecar at {{ $labels.instance }} cannot be scraped.'

    # A pod without the sidecar is no target at all, so `up` says nothing of it. pod-monitor.yaml adds the label
    # audited_server. Without that, servers are told apart by job and namespace.
    - alert: AuditSidecarRemoved
      expr: |
        count by (job, namespace, audited_server) (last_over_time(audit_sidecar_request_duration_seconds_count[1d]))
        unless count by (job, namespace, audited_server) (audit_sidecar_request_duration_seconds_count)
      for: 10m
      labels: {severity: critical}
      annotations:
        summary: '{{ $labels.namespace }}/{{ $labels.audited_server }} was audited, and now has no running sidecar.'

    # increase() misses what was lost before the first scrape, hence the second line.
    - alert: AuditSidecarLosingEvents
      expr: |
        (
          increase(apiserver_audit_error_total[15m]) > 0
          or (apiserver_audit_error_total > 0 unless last_over_time(apiserver_audit_error_total[1d] offset 15m))
        )
        and on (job, instance)
        (audit_sidecar_request_duration_seconds_count or audit_sidecar_collector_disk_hung)
      labels: {severity: critical}
      annotations:
        summary: '{{ $labels.instance }} has lost audit events ({{ $labels.plugin }}).'

    - alert: AuditSidecarWriteContentMissing
      expr: |
        increase(audit_sidecar_writes_missing_content_total[15m]) > 0
        or (
          audit_sidecar_writes_missing_content_total > 0
          unless last_over_time(audit_sidecar_writes_missing_content_total[1d] offset 15m)
        )
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.instance }} has recorded a write without all of what was written.'

    - alert: AuditSidecarJournalFull
      expr: increase(audit_sidecar_journal_overflows_total[15m]) > 0
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.instance }} has forwarded writes that a kill would have left without an event.'

    - alert: AuditSidecarRejectingRequests
      expr: |
        increase(apiserver_audit_requests_rejected_total[5m]) > 0
        and on (job, instance) audit_sidecar_request_duration_seconds_count
      labels: {severity: critical}
      annotations:
        summary: '{{ $labels.instance }} refuses requests that it cannot record.'

    - alert: AuditSidecarWatchLimitNear
      expr: audit_sidecar_watch_capacity_used_ratio > 0.8
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its room for watches.'

    - alert: AuditSidecarDeliveryStalled
      expr: audit_sidecar_spool_oldest_event_age_seconds > 300
      for: 1m
      labels: {severity: warning}
      annotations:
        summary: 'An event at {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for the webhook.'

    - alert: AuditSidecarSpoolFilling
      expr: audit_sidecar_spool_bytes / audit_sidecar_spool_capacity_bytes > 0.75
      labels: {severity: critical}
      annotations:
        summary: 'The spool at {{ $labels.instance }} is {{ $value | humanizePercentage }} full.'

    - alert: AuditSidecarEventsRefused
      expr: increase(audit_sidecar_dead_letters_total[15m]) > 0
      labels: {severity: warning}
      annotations:
        summary: 'The receiver would not take events from {{ $labels.instance }} whole.'

    - alert: AuditSidecarConfigInvalid
      expr: audit_sidecar_config_invalid == 1
      for: 2m
      labels: {severity: warning}
      annotations:
        summary: 'The newest {{ $labels.config }} at {{ $labels.instance }} is invalid and not in force.'

    - alert: AuditSidecarTrustLookupFailing
      expr: increase(audit_sidecar_trust_lookup_failures_total[5m]) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.instance }} cannot read extension-apiserver-authentication and will miss a new CA.'

    # A certificate that is renewed more often than weekly is always within a week of its end.
    - alert: AuditSidecarCertificateExpiring
      expr: |
        audit_sidecar_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        unless changes(audit_sidecar_certificate_expiry_timestamp_seconds[7d]) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: 'The {{ $labels.certificate }} certificate at {{ $labels.instance }} expires within a week.'

    - alert: AuditSidecarCertificateExpired
      expr: audit_sidecar_certificate_expiry_timestamp_seconds - time() < 3600
      labels: {severity: critical}
      annotations:
        summary: 'The {{ $labels.certificate }} certificate at {{ $labels.instance }} has under an hour left, or none.'

    # The collector counts from 0, but may find a gap before its first scrape.
    - alert: AuditSidecarTrailGap
      expr: |
        increase(audit_sidecar_collector_gaps_total[1h]) > 0
        or (
          audit_sidecar_collector_gaps_total > 0
          unless last_over_time(audit_sidecar_collector_gaps_total[1d] offset 1h)
        )
      labels: {severity: critical}
      annotations:
        summary: 'The collector at {{ $labels.instance }} has found a gap in the trail ({{ $labels.kind }}).'

    # Until a tenth of the room is used, a single busy day would decide the forecast.
    - alert: AuditSidecarCollectorRetentionShort
      expr: |
        audit_sidecar_collector_retention_expected_seconds < audit_sidecar_collector_retention_goal_seconds
        and audit_sidecar_collector_retention_used_ratio > 0.1
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: 'The collector at {{ $labels.instance }} will keep writes for only {{ $value | humanizeDuration }}.'

    - alert: AuditSidecarCollectorDiskHung
      expr: audit_sidecar_collector_disk_hung == 1
      for: 1m
      labels: {severity: critical}
      annotations:
        summary: 'The volume of {{ $labels.instance }} does not answer.'

    - alert: AuditSidecarCollectorAway
      expr: audit_sidecar_standby_bytes > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: 'The standby at {{ $labels.instance }} holds events that it cannot hand to the collector.'

    - alert: AuditSidecarCollectorRefusing
      expr: increase(audit_sidecar_collector_events_total{result="deferred"}[5m]) > 0
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: 'The collector at {{ $labels.instance }} cannot store events.'
