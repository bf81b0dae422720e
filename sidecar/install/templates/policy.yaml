# What to record: a Kubernetes audit Policy, in which the first matching rule wins.
# A running sidecar picks up changes, and keeps its last good policy if this one is invalid.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Writes, with both bodies.
  - level: RequestResponse
    verbs: [create, update, patch, delete, deletecollection, post, put]
  # Not discovery, OpenAPI or probes.
  - level: None
    verbs: [get, head]
    nonResourceURLs: [/api, /api/*, /apis, /apis/*, /openapi, /openapi/*, /version, /version/*,
                      /healthz, /healthz/*, /livez, /livez/*, /readyz, /readyz/*]
  - level: Metadata
