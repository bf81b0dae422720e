# Writes events to the sidecar's stdout instead of the shared volume, for the node's log agent to collect.
# Diagnostics go to stderr. Whoever may read the pod's logs can then read the events.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target:
    labelSelector: audit-sidecar/enabled=true
  patch: |
    - op: test
      path: /spec/template/spec/initContainers/-1/name
      value: audit-sidecar
    - op: add
      path: /spec/template/spec/initContainers/-1/args/-
      value: --audit-log-path=-
