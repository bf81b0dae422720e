# Gives metrics-server's sidecar a certificate from cert-manager, and has the aggregator verify it.
#
# The aggregator refuses the old pods from the moment the APIService changes. To avoid that gap,
# apply once without the second patch, and add it when the rollout is done.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- certificates.yaml
patches:
- target: {kind: Deployment, name: metrics-server}
  patch: |
    - op: test
      path: /spec/template/spec/initContainers/-1/name
      value: audit-sidecar
    - op: add
      path: /spec/template/spec/initContainers/-1/args/-
      value: --tls-cert-file=/etc/audit-sidecar/serving/tls.crt
    - op: add
      path: /spec/template/spec/initContainers/-1/args/-
      value: --tls-private-key-file=/etc/audit-sidecar/serving/tls.key
    - op: add
      path: /spec/template/spec/initContainers/-1/volumeMounts/-
      value: {name: audit-sidecar-serving, mountPath: /etc/audit-sidecar/serving, readOnly: true}
    - op: add
      path: /spec/template/spec/volumes/-
      value:
        name: audit-sidecar-serving
        secret: {secretName: metrics-server-serving, defaultMode: 288}  # 0440
- patch: |
    apiVersion: apiregistration.k8s.io/v1
    kind: APIService
    metadata:
      name: v1beta1.metrics.k8s.io
      annotations:
        cert-manager.io/inject-ca-from: kube-system/metrics-server-serving
    spec:
      insecureSkipTLSVerify: null
