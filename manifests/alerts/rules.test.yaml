# promtool test rules rules.test.yaml
# Instance a has the fault. Instance b is a healthy sidecar, and k is a kube-apiserver.
rule_files: [rules.yaml]
tests:
- name: a sidecar that stops answering
  interval: 1m
  input_series:
  - {series: 'up{instance="a"}', values: 1 1 0x60}
  - {series: 'up{instance="b"}', values: 1 1 0 0 1x60}
  - {series: 'up{instance="k"}', values: 0x60}
  - {series: 'audit_sidecar_request_duration_seconds_count{instance="a"}', values: 5 5 stale}
  - {series: 'audit_sidecar_request_duration_seconds_count{instance="b"}', values: 5x60}
  alert_rule_test:
  - {alertname: AuditSidecarDown, eval_time: 3m}
  - alertname: AuditSidecarDown
    eval_time: 50m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a}
      exp_annotations: {summary: The sidecar at a cannot be scraped.}

- name: an upgrade that drops the sidecar, beside a rollout that keeps it
  interval: 1m
  input_series:
  - series: 'audit_sidecar_request_duration_seconds_count{instance="a",namespace="n",audited_server="dropped"}'
    values: 5 5 stale
  - series: 'audit_sidecar_request_duration_seconds_count{instance="b",namespace="n",audited_server="kept"}'
    values: 5 5 stale
  - series: 'audit_sidecar_request_duration_seconds_count{instance="c",namespace="n",audited_server="kept"}'
    values: _x5 5x60
  alert_rule_test:
  - {alertname: AuditSidecarRemoved, eval_time: 8m}
  - alertname: AuditSidecarRemoved
    eval_time: 50m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: "n", audited_server: dropped}
      exp_annotations: {summary: 'n/dropped was audited, and now has no running sidecar.'}

- name: one write without its content, and one before the first scrape
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_writes_missing_content_total{instance="a"}', values: 0x19 1x40}
  - {series: 'audit_sidecar_writes_missing_content_total{instance="b"}', values: 0x60}
  - {series: 'audit_sidecar_writes_missing_content_total{instance="c"}', values: _x20 1x40}
  alert_rule_test:
  - {alertname: AuditSidecarWriteContentMissing, eval_time: 18m}
  - alertname: AuditSidecarWriteContentMissing
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: a has recorded a write without all of what was written.}
    - exp_labels: {severity: warning, instance: c}
      exp_annotations: {summary: c has recorded a write without all of what was written.}
  - {alertname: AuditSidecarWriteContentMissing, eval_time: 50m}

- name: one write that the journal had no room for
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_journal_overflows_total{instance="a"}', values: 0x19 1x40}
  alert_rule_test:
  - {alertname: AuditSidecarJournalFull, eval_time: 18m}
  - alertname: AuditSidecarJournalFull
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: a has forwarded writes that a kill would have left without an event.}
  - {alertname: AuditSidecarJournalFull, eval_time: 50m}

- name: one lost event, and a loss before the first scrape
  interval: 1m
  input_series:
  - {series: 'apiserver_audit_error_total{instance="a",plugin="log"}', values: 0x19 1x40}
  - {series: 'apiserver_audit_error_total{instance="a",plugin="webhook"}', values: 3x60}
  - {series: 'apiserver_audit_error_total{instance="b",plugin="log"}', values: 0x60}
  - {series: 'apiserver_audit_error_total{instance="k",plugin="log"}', values: 0+1x60}
  - {series: 'audit_sidecar_request_duration_seconds_count{instance="a"}', values: 5x60}
  - {series: 'audit_sidecar_request_duration_seconds_count{instance="b"}', values: 5x60}
  alert_rule_test:
  - alertname: AuditSidecarLosingEvents
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a, plugin: webhook}
      exp_annotations: {summary: a has lost audit events (webhook).}
  - alertname: AuditSidecarLosingEvents
    eval_time: 21m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a, plugin: log}
      exp_annotations: {summary: a has lost audit events (log).}
  - {alertname: AuditSidecarLosingEvents, eval_time: 40m}

- name: strict mode refusing requests
  interval: 1m
  input_series:
  - {series: 'apiserver_audit_requests_rejected_total{instance="a"}', values: 0 0 4x20}
  - {series: 'apiserver_audit_requests_rejected_total{instance="k"}', values: 0+1x20}
  - {series: 'audit_sidecar_request_duration_seconds_count{instance="a"}', values: 5x20}
  alert_rule_test:
  - alertname: AuditSidecarRejectingRequests
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a}
      exp_annotations: {summary: a refuses requests that it cannot record.}
  - {alertname: AuditSidecarRejectingRequests, eval_time: 10m}

- name: an outage that ages and fills the spool, and ends
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_spool_oldest_event_age_seconds{instance="a"}', values: 0+60x9 0}
  - {series: 'audit_sidecar_spool_bytes{instance="a"}', values: 0+10x9 0}
  - {series: 'audit_sidecar_spool_capacity_bytes{instance="a"}', values: 100x10}
  alert_rule_test:
  - {alertname: AuditSidecarDeliveryStalled, eval_time: 6m}
  - alertname: AuditSidecarDeliveryStalled
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: An event at a has waited 7m 0s for the webhook.}
  - {alertname: AuditSidecarSpoolFilling, eval_time: 7m}
  - alertname: AuditSidecarSpoolFilling
    eval_time: 8m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a}
      exp_annotations: {summary: The spool at a is 80% full.}
  - {alertname: AuditSidecarDeliveryStalled, eval_time: 10m}
  - {alertname: AuditSidecarSpoolFilling, eval_time: 10m}

- name: a dead letter
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_dead_letters_total{instance="a"}', values: 0 0 1x30}
  alert_rule_test:
  - alertname: AuditSidecarEventsRefused
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: The receiver would not take events from a whole.}
  - {alertname: AuditSidecarEventsRefused, eval_time: 20m}

- name: a policy that is invalid from the start, beside a slip that is soon mended
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_config_invalid{instance="a",config="policy"}', values: 1x5 0}
  - {series: 'audit_sidecar_config_invalid{instance="b",config="policy"}', values: 0 0 0 1 1 0 0}
  alert_rule_test:
  - alertname: AuditSidecarConfigInvalid
    eval_time: 4m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, config: policy}
      exp_annotations: {summary: The newest policy at a is invalid and not in force.}
  - {alertname: AuditSidecarConfigInvalid, eval_time: 6m}

- name: lookups that keep failing, beside one that failed once
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_trust_lookup_failures_total{instance="a"}', values: 0+2x30}
  - {series: 'audit_sidecar_trust_lookup_failures_total{instance="b"}', values: 0x17 1x12}
  alert_rule_test:
  - alertname: AuditSidecarTrustLookupFailing
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: a cannot read extension-apiserver-authentication and will miss a new CA.}

- name: a certificate that ends in two hours, beside a lasting one and one that is being renewed
  interval: 1m
  input_series:
  - series: audit_sidecar_certificate_expiry_timestamp_seconds{instance="a",certificate="serving"}
    values: 7200x130
  - series: audit_sidecar_certificate_expiry_timestamp_seconds{instance="b",certificate="client-ca"}
    values: 700000x130
  - series: audit_sidecar_certificate_expiry_timestamp_seconds{instance="b",certificate="serving"}
    values: 28800x5 86400x125
  alert_rule_test:
  - alertname: AuditSidecarCertificateExpiring
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, certificate: serving}
      exp_annotations: {summary: The serving certificate at a expires within a week.}
  - {alertname: AuditSidecarCertificateExpired, eval_time: 20m}
  - alertname: AuditSidecarCertificateExpired
    eval_time: 61m
    exp_alerts: &expired
    - exp_labels: {severity: critical, instance: a, certificate: serving}
      exp_annotations: {summary: 'The serving certificate at a has under an hour left, or none.'}
  - {alertname: AuditSidecarCertificateExpired, eval_time: 125m, exp_alerts: *expired}

- name: a collector whose disk hangs, and that then refuses events and cannot forward some
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_collector_disk_hung{instance="a"}', values: 0x12 1x18}
  - {series: 'audit_sidecar_standby_bytes{instance="b"}', values: 0 9x9 0 9x20}
  - {series: 'audit_sidecar_collector_events_total{instance="a",result="deferred"}', values: 0x20 9+9x10}
  - {series: 'apiserver_audit_error_total{instance="a",plugin="webhook"}', values: 0x25 4x5}
  alert_rule_test:
  - {alertname: AuditSidecarCollectorDiskHung, eval_time: 5m}
  - alertname: AuditSidecarCollectorDiskHung
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a}
      exp_annotations: {summary: The volume of a does not answer.}
  - {alertname: AuditSidecarCollectorAway, eval_time: 20m}
  - alertname: AuditSidecarCollectorAway
    eval_time: 29m
    exp_alerts:
    - exp_labels: {severity: warning, instance: b}
      exp_annotations: {summary: The standby at b holds events that it cannot hand to the collector.}
  - {alertname: AuditSidecarCollectorRefusing, eval_time: 22m}
  - alertname: AuditSidecarCollectorRefusing
    eval_time: 29m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a, result: deferred}
      exp_annotations: {summary: The collector at a cannot store events.}
  - alertname: AuditSidecarLosingEvents
    eval_time: 29m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a, plugin: webhook}
      exp_annotations: {summary: a has lost audit events (webhook).}

- name: a claim that fills too fast, beside one that is full and holds enough
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_collector_retention_used_ratio{instance="a"}', values: 0.05x15 0.2x15}
  - {series: 'audit_sidecar_collector_retention_expected_seconds{instance="a"}', values: 864000x30}
  - {series: 'audit_sidecar_collector_retention_goal_seconds{instance="a"}', values: 2592000x30}
  - {series: 'audit_sidecar_collector_retention_used_ratio{instance="b"}', values: 1x30}
  - {series: 'audit_sidecar_collector_retention_expected_seconds{instance="b"}', values: 3000000x30}
  - {series: 'audit_sidecar_collector_retention_goal_seconds{instance="b"}', values: 2592000x30}
  alert_rule_test:
  - {alertname: AuditSidecarCollectorRetentionShort, eval_time: 14m}
  - alertname: AuditSidecarCollectorRetentionShort
    eval_time: 29m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: The collector at a will keep writes for only 10d 0h 0m 0s.}

- name: a sender that falls silent, and a gap that was found before the first scrape
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_collector_gaps_total{instance="a",kind="silence"}', values: 0x70 1x70}
  - {series: 'audit_sidecar_collector_gaps_total{instance="a",kind="loss"}', values: 0x140}
  - {series: 'audit_sidecar_collector_gaps_total{instance="b",kind="altered"}', values: 1x140}
  alert_rule_test:
  - alertname: AuditSidecarTrailGap
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical, instance: b, kind: altered}
      exp_annotations: {summary: The collector at b has found a gap in the trail (altered).}
  - alertname: AuditSidecarTrailGap
    eval_time: 75m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a, kind: silence}
      exp_annotations: {summary: The collector at a has found a gap in the trail (silence).}
  - {alertname: AuditSidecarTrailGap, eval_time: 139m}

- name: a short burst of watches, and then a lasting rise
  interval: 1m
  input_series:
  - {series: 'audit_sidecar_watch_capacity_used_ratio{instance="a"}', values: 0.9x3 0.5x5 0.9x10}
  alert_rule_test:
  - {alertname: AuditSidecarWatchLimitNear, eval_time: 3m}
  - {alertname: AuditSidecarWatchLimitNear, eval_time: 9m}
  - alertname: AuditSidecarWatchLimitNear
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: a has used 90% of its room for watches.}
