# Scratch space for steps.yaml. It is not part of the build's output.
# Written by `audit-sidecar overlay`, which overwrites this file.
apiVersion: audit-sidecar/v1
kind: AuditSidecarGuard
metadata:
  name: metrics-server
  annotations:
    config.kubernetes.io/local-config: 'true'
  namespace: kube-system
mark: matched
pods:
- pod: {}
  words:
    args: []
- pod:
    fallback: true
    securityContext:
      fsGroup: 65532
    terminationGracePeriodSeconds: 90
  words:
    fallback: true
