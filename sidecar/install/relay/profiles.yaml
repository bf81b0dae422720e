# The known servers without trust flags, from their source. profiles.py describes the fields.

- name: Linkerd's tap
  group: tap.linkerd.io
  releases: [2.12 to 2.14, 24 to 26]
  callers: front-proxy
  certificate: {folder: /var/run/linkerd/tls}
  args: ["-apiserver-addr=127.0.0.1:{port}"]
  loopback: true
  sidecarFlags: {tls-min-version: VersionTLS13}
  note: >-
    The sidecar must reach kube-apiserver before it turns ready. If Linkerd's proxy does not start first, annotate
    the pod with config.linkerd.io/skip-outbound-ports: "443,6443".

- name: Kubescape's storage
  group: spdx.softwarecomposition.kubescape.io
  releases: [0.0.282 to 0.0.297]
  callers: any
  certificate: {folder: /etc/storage-ca-certificates}
  config:
    path: /etc/config/config.json
    settings: {serverBindAddress: 127.0.0.1, serverBindPort: "{port}"}
    ifSelfSigned: {tlsServerCertFile: "{pki}/tls.crt", tlsServerKeyFile: "{pki}/tls.key"}
    clientCaKey: tlsClientCaFile
  loopback: true
  rules: |
    # Kubescape's own agents write reports of many megabytes all day.
    - level: Metadata
      userGroups: ["system:serviceaccounts:kubescape"]

- name: Kueue
  group: visibility.kueue.x-k8s.io
  releases: [0.17 to 0.19]
  callers: any
  certificate: {folder: /visibility}
  config:
    path: /controller_manager_config.yaml
    settings: {visibilityServer.bindAddress: 127.0.0.1, visibilityServer.bindPort: "{portNumber}"}
    minVersionKey: tls.minVersion
    cipherSuitesKey: tls.cipherSuites
    refusedKeys: [tls.curvePreferences]
  loopback: true

- name: KubeVirt's virt-api
  group: subresources.kubevirt.io
  releases: [1.0 to 1.9]
  callers: front-proxy
  certificate: {folder: /etc/virt-api/certificates}
  args: ["--listen=127.0.0.1", "--port={port}"]
  loopback: true
  # Its TLS settings are in a custom resource, so the sidecar takes the strictest that it could hold.
  sidecarFlags: {tls-min-version: VersionTLS13}
  rules: |
    # The readiness probe asks for a resource.
    - level: None
      resources: [{group: subresources.kubevirt.io, resources: [healthz]}]
    # This subresource carries a machine's launch secret.
    - level: Metadata
      resources: [{group: subresources.kubevirt.io, resources: [virtualmachineinstances/sev]}]

- name: CDI
  group: upload.cdi.kubevirt.io
  releases: [1.50 to 1.66]
  callers: front-proxy
  certificate: {folder: /var/run/certs/cdi-apiserver-server-cert}
  # Its TLS settings are in a custom resource, so the sidecar takes the strictest that it could hold.
  sidecarFlags: {tls-min-version: VersionTLS13}
  rules: |
    # The response is a credential.
    - level: Request
      resources: [{group: upload.cdi.kubevirt.io}]

- name: Antrea
  group: controlplane.antrea.io
  releases: [2.0 to 2.7]
  callers: any
  certificate: {folder: /var/run/antrea/antrea-controller-tls}
  config:
    path: /etc/antrea/antrea-controller.conf
    settings: {apiPort: "{portNumber}"}
    clientCaKey: clientCAFile
    minVersionKey: tlsMinVersion
    cipherSuitesKey: tlsCipherSuites
    otherClusterKey: kubeAPIServerOverride
  rules: |
    # Every node's agent reports its statistics and the status of each policy.
    - level: None
      users: ["system:serviceaccount:kube-system:antrea-agent"]
      resources: [{group: controlplane.antrea.io, resources: [nodestatssummaries, networkpolicies/status]}]
  note: >-
    When Antrea renews its certificate, its API fails until the kubelet has updated the Secret's files. Run antctl
    outside the controller's pod, since the sidecar cannot verify the token that it uses there.

- name: Pinniped's Concierge
  group: login.concierge.pinniped.dev
  releases: [0.20 to 0.47]
  callers: any
  certificate:
    secret: "{workload}-api-tls-serving-certificate"
    certName: tlsCertificateChain
    keyName: tlsPrivateKey
  config:
    path: /etc/config/pinniped.yaml
    settings: {aggregatedAPIServerPort: "{portNumber}"}
  sidecarFlags: {tls-min-version: VersionTLS13}
  rules: |
    # Both bodies are credentials.
    - level: Metadata
      resources: [{group: login.concierge.pinniped.dev}]
  note: The users of its impersonation proxy, if that runs, go through the relay too.

- name: kapp-controller
  group: data.packaging.carvel.dev
  refusal: >-
    writes its ca.crt and the address of kube-apiserver into the kubeconfigs of the programs that it runs, so it
    would pass on the relay's address and the pod's CA

- name: Agones
  group: allocation.agones.dev
  refusal: >-
    checks no front proxy, so it would serve whoever went around the sidecar
