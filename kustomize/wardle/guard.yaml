# Scratch space for steps.yaml. It is not part of the build's output.
# Written by `audit-sidecar overlay`, which overwrites this file.
apiVersion: audit-sidecar/v1
kind: AuditSidecarGuard
metadata:
  name: wardle-server.wardle
  annotations:
    config.kubernetes.io/local-config: 'true'
  namespace: wardle
mark: matched
pods:
- workload: {}
  pod: {}
  server: {}
  resources:
    requests:
      cpu: 500m
      memory: 512Mi
      ephemeral-storage: 1Gi
    limits:
      cpu: 500m
      memory: 512Mi
  shutdown: --shutdown-timeout=20s
- workload:
    fallback: true
  pod:
    fallback: true
    spec:
      terminationGracePeriodSeconds: 90
      securityContext:
        fsGroup: 65532
      serviceAccountName: default
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: audit-sidecar-pki,audit-sidecar-backend-pki,audit-sidecar-log,audit-sidecar-collector-spool,audit-sidecar-spool
  server:
    fallback: true
    lifecycle:
      preStop:
        sleep:
          seconds: 5
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
      ephemeral-storage: 1Gi
    limits:
      cpu: '1'
      memory: 512Mi
  shutdown: --shutdown-timeout=80s
