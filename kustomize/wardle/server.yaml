# Makes the sidecar the last init container, where the merge made it the first, and moves the
# server behind the sidecar. Its own args stay: the last occurrence of a flag wins.
# Written by `audit-sidecar overlay`, which overwrites this file.
- op: move
  from: /spec/template/spec/initContainers/0
  path: /spec/template/spec/initContainers/-
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --bind-address=127.0.0.1
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --secure-port=9441
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --requestheader-client-ca-file=/run/audit-sidecar/backend-pki/ca.crt
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --requestheader-allowed-names=audit-sidecar
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --tls-cert-file=/run/audit-sidecar/backend-pki/tls.crt
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --tls-private-key-file=/run/audit-sidecar/backend-pki/tls.key
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --requestheader-uid-headers=X-Remote-Uid
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --authentication-skip-lookup=true
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --authentication-kubeconfig=/run/audit-sidecar/backend-pki/sealed.kubeconfig
- op: add
  path: /spec/template/spec/securityContext/sysctls
  value:
  - name: net.ipv4.ip_unprivileged_port_start
    value: '0'
