# Has the Prometheus Operator scrape every sidecar in the cluster.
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
