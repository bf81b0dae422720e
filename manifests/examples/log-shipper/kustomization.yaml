# Runs Fluent Bit on the shared volume. Replace the output in fluent-bit.conf with your own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: audit-shipper
  files: [fluent-bit.conf]
patches:
- target:
    labelSelector: audit-sidecar/enabled=true
  path: shipper.yaml
replacements:
- source: {kind: AuditSidecarGuard, fieldPath: metadata.namespace}
  targets:
  - select: {kind: ConfigMap, name: audit-shipper}
    fieldPaths: [metadata.namespace]
    options: {create: true}
