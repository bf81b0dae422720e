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
  name: wardle-server
patch: |
  - op: test
    path: /spec/template/spec/containers/0/name
    value: wardle-server
  - op: test
    path: /spec/template/spec/containers/0/command
    value: null
---
# Fail if the aggregator verifies the certificate, because the sidecar signs its own.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: v1alpha1.wardle.example.com
target:
  kind: APIService
  name: v1alpha1.wardle.example.com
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
    name: wardle-server
    fieldPath: spec.template.spec
  targets:
  - select:
      kind: AuditSidecarGuard
      name: wardle-server
    fieldPaths:
    - pods.0.pod
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: spec.template.spec.containers.0.args
  targets:
  - select:
      kind: AuditSidecarGuard
      name: wardle-server
    fieldPaths:
    - pods.0.words.args
- source:
    kind: AuditSidecarGuard
    name: wardle-server
    fieldPath: mark
  targets:
  - select:
      kind: AuditSidecarGuard
      name: wardle-server
    fieldPaths:
    - pods.[words=(?ms)(- ["']?(--(secure.port|bind.address|cert.dir|client.ca.file|(tls|requestheader|authentication)[-_])|\$\(|--$).*){1}|(?m)^fallback:].<the server has further port, certificate or trust flags; write a component for this base with audit-sidecar overlay>
    - pods.[pod=\b(9440|9441)\b|(?m)^fallback:].<the sidecar's ports are taken; write a component for this base with audit-sidecar overlay>
    - 'pods.[pod=hostNetwork: true|(?m)^fallback:].<the pod uses hostNetwork; write a component for this base with audit-sidecar overlay>'
    - pods.[pod=sysctls:|(?m)^fallback:].<the pod has sysctls; write a component for this base with audit-sidecar overlay>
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
  name: wardle-server
patch: |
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
    path: /pods/0/<the pod has sysctls; write a component for this base with audit-sidecar overlay>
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
  name: wardle-server
path: sidecar.yaml
---
# Move the server behind it.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: server
target:
  kind: Deployment
  name: wardle-server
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
    name: wardle-server
    fieldPath: pods.[hasGroup=matched].pod.securityContext.fsGroup
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.spec.securityContext.fsGroup
- source:
    kind: AuditSidecarGuard
    name: wardle-server
    fieldPath: pods.[hasTime=matched].pod.terminationGracePeriodSeconds
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.spec.terminationGracePeriodSeconds
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: AuditSidecarGuard
      name: wardle-server
    fieldPaths:
    - metadata.namespace
    options:
      create: true
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: ConfigMap
      name: wardle-server-audit-policy
    fieldPaths:
    - metadata.namespace
    options:
      create: true
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: ConfigMap
      name: wardle-server-audit-redaction
    fieldPaths:
    - metadata.namespace
    options:
      create: true
