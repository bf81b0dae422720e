# The component's steps, in order.
# Written by `audit-sidecar overlay`, which overwrites this file.
#
# Fail if a component for all servers, such as the webhook, came before this one and so missed it.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: order
target:
  kind: AuditSidecarGuard
  labelSelector: extended
patch: |
  - op: test
    path: /<list the components of all servers first>
    value: true
---
# Remove the guard of any server before this one, so that later components find exactly one.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: replace-guard
target:
  kind: AuditSidecarGuard
  labelSelector: finished
patch: |
  $patch: delete
  kind: AuditSidecarGuard
  metadata:
    name: any
---
# Change nothing, but have the workload written in the style of YAML that the patterns below read.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: normalize
target:
  kind: Deployment
  name: wardle-server
patch: |
  - op: test
    path: /kind
    value: Deployment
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
    fieldPath: spec
  targets:
  - select:
      kind: AuditSidecarGuard
    fieldPaths:
    - pods.0.workload
    options:
      create: true
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: spec.template
  targets:
  - select:
      kind: AuditSidecarGuard
    fieldPaths:
    - pods.0.pod
    options:
      create: true
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: spec.template.spec.containers.0
  targets:
  - select:
      kind: AuditSidecarGuard
    fieldPaths:
    - pods.0.server
    options:
      create: true
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: spec.template.spec.containers.0
  targets:
  - select:
      kind: AuditSidecarGuard
    fieldPaths:
    - pods.0.<1, container 0 is not wardle-server; write a component for this base with audit-sidecar overlay>
    options:
      create: true
- source:
    kind: AuditSidecarGuard
    fieldPath: mark
  targets:
  - select:
      kind: AuditSidecarGuard
    fieldPaths:
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:terminationGracePeriodSeconds): ?["'']?(?:(90|9[1-9]|\d{3,}))["'']?$|^fallback:].has-terminationGracePeriodSeconds'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:securityContext):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:fsGroup): ?["'']?(?:|[^n ](?:).*|n[^u](?:).*)["'']?$|^fallback:].has-fsGroup'
    - 'pods.[server=(?m)^(?:lifecycle):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:preStop): ?["'']?(?:|[^n ](?:).*|n[^u](?:).*)["'']?$|^fallback:].has-preStop'
    - 'pods.[pod=(?m)^(?:metadata):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:annotations):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:cluster-autoscaler\x{2e}kubernetes\x{2e}io/safe-to-evict-local-volumes): ?["'']?(?:|[^n ](?:).*|n[^u](?:).*)["'']?$|^fallback:].has-safe-to-evict-local-volumes'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:serviceAccountName): ?["'']?(?:.+)["'']?$|^fallback:].has-account'
    - 'pods.[pod=(?m)^ {2}containers:(?:\n {2}- .*(?:\n+ {4}.*)*\n {4}resources:(?:(?:\n {6}limits:.*(?:\n {8}[^cm](?:).*)*\n {8}cpu: ["'']?\S+["'']?(?:\n {8}[^cm](?:).*)*\n {8}memory: ["'']?\S+["'']?(?:\n {8}[^cm](?:).*)*)(?:\n {6}requests:.*(?:\n {8}[^cm](?:).*)*)?)(?:\n {4}\S.*(?:\n+ {4}.*)*)?)+(?:\n {2}\w|\z)|^fallback:].is-guaranteed'
    - 'pods.[workload=(?m)^ {2}type: Recreate$|^fallback:].is-recreated'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:containers|initContainers):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:name): ?["'']?(?:audit-sidecar)["'']?$|^fallback:].<2, the pod has the sidecar already; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:volumes):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:name): ?["'']?(?:audit-sidecar-.*)["'']?$|^fallback:].<3, the pod has the sidecar''s volumes; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:containers|initContainers):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:resources):(?:\n+[ -]{6}.*)*\n+[ -]{6}(?:limits):(?:\n+[ -]{8}.*)*\n+[ -]{8}(?:ephemeral-storage): ?["'']?(?:.*)["'']?$|^fallback:].<4, its ephemeral-storage limits have changed; write a component for this base with audit-sidecar overlay>'
    - pods.[server=(?m)^(?:command):(?:\n+[ -]{2}.*)*\n+ {0}- ["']?(?:--?(secure.port|bind.address|cert.dir|client.ca.file|disable.http2.serving|(tls|requestheader|authentication)[-_]|kubeconfig|master|anonymous.auth|authorization.always.allow.paths).*|\$\(.*|--)["']?$|^fallback:].<5, the server has further port, certificate or trust flags; write a component for this base with audit-sidecar overlay>
    - pods.[server=(?m)^(?:args):(?:\n+[ -]{2}.*)*\n+ {0}- ["']?(?:--?(secure.port|bind.address|cert.dir|client.ca.file|disable.http2.serving|(tls|requestheader|authentication)[-_]|kubeconfig|master|anonymous.auth|authorization.always.allow.paths).*|\$\(.*|--)["']?$|^fallback:].<6, the server has further port, certificate or trust flags; write a component for this base with audit-sidecar overlay>
    - pods.[server=(?m)^(?:command):(?:\n+[ -]{2}.*)*\n+ {0}- ["']?(?:(\S*/)?(a|ba|da|z)?sh)["']?$|^fallback:].<7, the server is started by a shell; write a component for this base with audit-sidecar overlay>
    - 'pods.[server=(?m)^(?:env):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:name): ?["'']?(?:KUBERNETES_SERVICE_\w*|TLS_MIN_VERSION|TLS_CIPHER_SUITES|KUBECONFIG)["'']?$|^fallback:].<8, the server has further KUBERNETES_SERVICE or TLS variables; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:envFrom):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:configMapRef|secretRef):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:name): ?["'']?(?:.*)["'']?$|^fallback:].<9, the server has further envFrom sources; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:volumeMounts):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:mountPath): ?["'']?(?:(/var)?/run/secrets(/kubernetes.io(/serviceaccount(/\S*)?)?)?/?)["'']?$|^fallback:].<10, the service-account token is mounted by hand; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:automountServiceAccountToken): ?["'']?(?:false)["'']?$|^fallback:].<11, the service-account token is not mounted automatically; write a component for this base with audit-sidecar overlay>'
    - pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:containers|initContainers):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:command|args):(?:\n+[ -]{6}.*)*\n+ {4}- ["']?(?:(?:.*\n+ {6})*.*\b(9440|9441)\b.*)["']?$|^fallback:].<12, the sidecar's ports are taken; write a component for this base with audit-sidecar overlay>
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:containers|initContainers):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:env|ports):(?:\n+[ -]{6}.*)*\n+[ -]{6}(?:value|containerPort): ?["'']?(?:(?:.*\n+ {8})*.*\b(9440|9441)\b.*)["'']?$|^fallback:].<13, the sidecar''s ports are taken; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:hostNetwork): ?["'']?(?:true)["'']?$|^fallback:].<14, the pod uses hostNetwork; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:ports):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:containerPort): ?["'']?(?:.*)["'']?$|^fallback:].<15, the server''s ports have changed; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:image): ?["'']?(?:(?:.*\n+ {2})*.*metrics-server:v0.[0-7]\b.*)["'']?$|^fallback:].<16, the server is too old to take users'' UIDs; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:volumeMounts):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:mountPath): ?["'']?(?:(\S*/)?apiserver\x2elocal\x2econfig/certificates/?)["'']?$|^fallback:].<17, a certificate is mounted in --cert-dir; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:startupProbe):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:tcpSocket):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:port): ?["'']?(?:.*)["'']?$|^fallback:].<18, the server''s tcpSocket probes have changed; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:livenessProbe):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:tcpSocket):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:port): ?["'']?(?:.*)["'']?$|^fallback:].<19, the server''s tcpSocket probes have changed; write a component for this base with audit-sidecar overlay>'
    - 'pods.[server=(?m)^(?:readinessProbe):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:tcpSocket):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:port): ?["'']?(?:.*)["'']?$|^fallback:].<20, the server''s tcpSocket probes have changed; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:containers):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:name): ?["'']?(?:istio-proxy)["'']?$|^fallback:].<21, the pod is in an Istio mesh; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:metadata):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:labels|annotations):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:sidecar\x{2e}istio\x{2e}io/inject): ?["'']?(?:true)["'']?$|^fallback:].<22, the pod is in an Istio mesh; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:metadata):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:labels|annotations):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:istio\x{2e}io/rev): ?["'']?(?:.*)["'']?$|^fallback:].<23, the pod is in an Istio mesh; write a component for this base with audit-sidecar overlay>'
    - pods.[server=(?m)^(?:args):(?:\n+[ -]{2}.*)*\n+ {0}- ["']?(?:.*)["']?$|^fallback:].<24, the pod has no args; write a component for this base with audit-sidecar overlay>
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:securityContext):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:sysctls):(?:\n+[ -]{6}.*)*\n+[ -]{6}(?:name): ?["'']?(?:.*)["'']?$|^fallback:].<25, the pod has sysctls; write a component for this base with audit-sidecar overlay>'
    - 'pods.[pod=(?m)^(?:spec):(?:\n+[ -]{2}.*)*\n+[ -]{2}(?:securityContext):(?:\n+[ -]{4}.*)*\n+[ -]{4}(?:sysctls):(?:\n+[ -]{6}.*)*\n+[ -]{6}(?:name): ?["'']?(?:net.ipv4.ip_unprivileged_port_start)["'']?$|^fallback:].<26, the pod''s sysctls have changed; write a component for this base with audit-sidecar overlay>'
    - metadata.labels.finished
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
patch: |
  - op: test
    path: /pods/0/<1, container 0 is not wardle-server; write a component for this base with audit-sidecar overlay>/name
    value: wardle-server
  - op: test
    path: /pods/0/<2, the pod has the sidecar already; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<3, the pod has the sidecar's volumes; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<4, its ephemeral-storage limits have changed; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<5, the server has further port, certificate or trust flags; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<6, the server has further port, certificate or trust flags; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<7, the server is started by a shell; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<8, the server has further KUBERNETES_SERVICE or TLS variables; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<9, the server has further envFrom sources; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<10, the service-account token is mounted by hand; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<11, the service-account token is not mounted automatically; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<12, the sidecar's ports are taken; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<13, the sidecar's ports are taken; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<14, the pod uses hostNetwork; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<15, the server's ports have changed; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<16, the server is too old to take users' UIDs; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<17, a certificate is mounted in --cert-dir; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<18, the server's tcpSocket probes have changed; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<19, the server's tcpSocket probes have changed; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<20, the server's tcpSocket probes have changed; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<21, the pod is in an Istio mesh; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<22, the pod is in an Istio mesh; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<23, the pod is in an Istio mesh; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<24, the pod has no args; write a component for this base with audit-sidecar overlay>
    value: matched
  - op: test
    path: /pods/0/<25, the pod has sysctls; write a component for this base with audit-sidecar overlay>
    value: null
  - op: test
    path: /pods/0/<26, the pod's sysctls have changed; write a component for this base with audit-sidecar overlay>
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
# Follow the base's fsGroup, grace period, hook, strategy, QoS class, service account and namespace.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: keep
replacements:
- source:
    kind: AuditSidecarGuard
    fieldPath: pods.[has-terminationGracePeriodSeconds=matched].pod.spec.terminationGracePeriodSeconds
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.spec.terminationGracePeriodSeconds
- source:
    kind: AuditSidecarGuard
    fieldPath: pods.[has-fsGroup=matched].pod.spec.securityContext.fsGroup
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.spec.securityContext.fsGroup
- source:
    kind: AuditSidecarGuard
    fieldPath: pods.[has-preStop=matched].server.lifecycle.preStop
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.spec.containers.0.lifecycle.preStop
- source:
    kind: AuditSidecarGuard
    fieldPath: pods.[has-safe-to-evict-local-volumes=matched].pod.metadata.annotations.[cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes]
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.metadata.annotations.[cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes]
- source:
    kind: AuditSidecarGuard
    fieldPath: pods.[has-account=matched].pod.spec.serviceAccountName
  targets:
  - select:
      kind: ClusterRoleBinding
      name: audit-sender:wardle:wardle-server
    fieldPaths:
    - subjects.0.name
- source:
    kind: AuditSidecarGuard
    fieldPath: pods.[is-guaranteed=matched].resources
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.spec.initContainers.[name=^audit-sidecar$].resources
- source:
    kind: AuditSidecarGuard
    fieldPath: pods.[is-recreated=matched].shutdown
  targets:
  - select:
      kind: Deployment
      name: wardle-server
    fieldPaths:
    - spec.template.spec.initContainers.[name=^audit-sidecar$].args.[=^--shutdown-timeout=80s$]
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: AuditSidecarGuard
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
- source:
    kind: Deployment
    name: wardle-server
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: ClusterRoleBinding
      name: audit-sender:wardle:wardle-server
    fieldPaths:
    - subjects.0.namespace
    options:
      create: true
