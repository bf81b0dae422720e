# Has the Prometheus Operator scrape every sidecar and collector in the cluster.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: audit-sidecar
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      audit-sidecar/enabled: "true"
  podMetricsEndpoints:
  - port: audit-admin
    relabelings:
    # The workload's name, by which the alerts and the dashboard tell servers apart.
    - {sourceLabels: [__meta_kubernetes_pod_label_audit_sidecar_server], targetLabel: audited_server}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: audit-collector
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      audit-sidecar/collector: "true"
  podMetricsEndpoints:
  - port: audit-admin
