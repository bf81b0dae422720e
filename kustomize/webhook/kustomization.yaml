# Also sends events to a webhook. List it after the server's component, and create the Secret
# audit-sidecar-webhook in the server's namespace: see manifests/webhook-secret.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target:
    labelSelector: audit-sidecar/enabled=true
  path: sidecar.yaml
replacements:
# Changes nothing. A patch without a target is silent, but this fails the build
# unless exactly one server's component came first.
- source: {kind: AuditSidecarGuard, fieldPath: mark}
  targets:
  - select: {kind: AuditSidecarGuard}
    fieldPaths: [mark]
