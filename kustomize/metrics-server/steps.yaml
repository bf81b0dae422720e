# The component's steps, in order.
# Written by `audit-sidecar overlay`, which overwrites this file.
#
# Fail on any other container than the server.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: container
target:
  kind: Deployment
  name: metrics-server
patch: |
  - op: test
    path: /spec/template/spec/containers/0/name
    value: metrics-server
  - op: test
    path: /spec/template/spec/containers/0/command
    value: null
---
# Fail if the aggregator verifies the certificate, because the sidecar signs its own.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: v1beta1.metrics.k8s.io
target:
  kind: APIService
  name: v1beta1.metrics.k8s.io
patch: |
  - op: test
    path: /spec/insecureSkipTLSVerify
    value: true
---
# Copy the pod into guard.yaml's first entry, and mark it with each pattern that it matches.
# Every pattern matches the second entry, since kustomize refuses one that matches nothing.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: inspect
replacements:
- source:
    kind: Deployment
    name: metrics-server
    fieldPath: spec.template.spec
  targets:
  - select:
      kind: AuditSidecarGuard
      name: metrics-server
    fieldPaths:
    - pods.0.pod
- source:
    kind: Deployment
    name: metrics-server
    fieldPath: spec.template.spec.containers.0.args
  targets:
  - select:
      kind: AuditSidecarGuard
      name: metrics-server
    fieldPaths:
    - pods.0.words.args
- source:
    kind: AuditSidecarGuard
    name: metrics-server
    fieldPath: mark
  targets:
  - select:
      kind: AuditSidecarGuard
      name: metrics-server
    fieldPaths:
    - pods.[words=(?ms)- ["']?--cert-dir=/tmp["']?$|(?m)^fallback:].<--cert-dir has changed; write a component for this base with audit-sidecar overlay>
    - pods.[words=(?ms)- ["']?--secure-port=10250["']?$|(?m)^fallback:].<--secure-port has changed; write a component for this base with audit-sidecar overlay>
    - pods.[words=(?ms)(- ["']?(--(secure.port|bind.address|cert.dir|client.ca.file|(tls|requestheader|authentication)[-_])|\$\(|--$).*){3}|(?m)^fallback:].<the server has further port, certificate or trust flags; write a component for this base with audit-sidecar overlay>
    - pods.[pod=\b(9440|9441)\b|(?m)^fallback:].<the sidecar's ports are taken; write a component for this base with audit-sidecar overlay>
    - 'pods.[pod=hostNetwork: true|(?m)^fallback:].<the pod uses hostNetwork; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=limits:\s+(cpu: \S+\s+)?ephemeral-storage:|(?m)^fallback:].<the pod''s ephemeral-storage limits have changed; write a component for this base with audit-sidecar overlay>'
    - pods.[pod=metrics-server:v0.[0-7]\b|(?m)^fallback:].<the server is too old to take users' UIDs; write a component for this base with audit-sidecar overlay>
    - 'pods.[pod=fsGroup: \d|(?m)^fallback:].hasGroup'
    - 'pods.[pod=(?m)^terminationGracePeriodSeconds: (90|9[1-9]|\d{3,})$|(?m)^fallback:].hasTime'
    options:
      create: true
---
# Fail unless the marks show a base that this component fits.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: verdict
target:
  kind: AuditSidecarGuard
  name: metrics-server
patch: |
  - op: test
    path: /pods/0/<--cert-dir has changed; write a component for this base with audit-sidecar overlay>
    value: matched
  - op: test
    path: /pods/0/<--secure-port has changed; write a component for this base with audit-sidecar overlay>
    value: matched
  - op: test
    path: /pods/0/<the server has further port, certificate or trust flags; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<the sidecar's ports are taken; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<the pod uses hostNetwork; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<the pod's ephemeral-storage limits have changed; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<the server is too old to take users' UIDs; write a component for this base with audit-sidecar overlay>
    value: null
---
# Add the sidecar.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: sidecar
target:
  kind: Deployment
  name: metrics-server
path: sidecar.yaml
---
# Move the server behind it.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: server
target:
  kind: Deployment
  name: metrics-server
path: server.yaml
---
# Keep the base's fsGroup, a grace period that is long enough, and its namespace.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: keep
replacements:
- source:
    kind: AuditSidecarGuard
    name: metrics-server
    fieldPath: pods.[hasGroup=matched].pod.securityContext.fsGroup
  targets:
  - select:
      kind: Deployment
      name: metrics-server
    fieldPaths:
    - spec.template.spec.securityContext.fsGroup
- source:
    kind: AuditSidecarGuard
    name: metrics-server
    fieldPath: pods.[hasTime=matched].pod.terminationGracePeriodSeconds
  targets:
  - select:
      kind: Deployment
      name: metrics-server
    fieldPaths:
    - spec.template.spec.terminationGracePeriodSeconds
- source:
    kind: Deployment
    name: metrics-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: AuditSidecarGuard
      name: metrics-server
    fieldPaths:
    - metadata.namespace
    options:
      create: true
- source:
    kind: Deployment
    name: metrics-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: ConfigMap
      name: metrics-server-audit-policy
    fieldPaths:
    - metadata.namespace
    options:
      create: true
- source:
    kind: Deployment
    name: metrics-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: ConfigMap
      name: metrics-server-audit-redaction
    fieldPaths:
    - metadata.namespace
    options:
      create: true
