# What to record: a Kubernetes audit Policy, in which the first matching rule wins.
# A running sidecar picks up changes, and keeps its last good policy if this one is invalid.
#
# A metrics API has no writes, so what matters is who read what.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Not discovery, OpenAPI or probes.
  - level: None
    verbs: [get, head]
    nonResourceURLs: [/api, /api/*, /apis, /apis/*, /openapi, /openapi/*, /version, /version/*,
                      /healthz, /healthz/*, /livez, /livez/*, /readyz, /readyz/*]
  # The control plane polls all day, so its requests are recorded without their answers.
  - level: Metadata
    users:
      - system:kube-controller-manager
      - system:serviceaccount:kube-system:horizontal-pod-autoscaler
      - system:serviceaccount:kube-system:generic-garbage-collector
      - system:serviceaccount:kube-system:namespace-controller
      - system:serviceaccount:kube-system:resourcequota-controller
  # Scrapes and profiles.
  - level: Metadata
    nonResourceURLs: ["*"]
  # People and every other caller, with what they were shown.
  - level: RequestResponse
