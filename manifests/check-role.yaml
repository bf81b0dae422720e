# What `audit-sidecar check` needs, for whoever runs it without being an administrator.
# To compare a serving certificate with its caBundle it also needs `get` on that one Secret. For its dry run
# of the pod it needs `create` on pods, to count lost events `get` on pods/proxy, and to validate the audit key
# `get` on audit-sidecar-key. Those are too much to grant for this alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: audit-sidecar-check
rules:
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments, daemonsets, statefulsets]
  verbs: [get, list]
- apiGroups: [""]
  resources: [nodes, pods]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps, namespaces, services]
  verbs: [get]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingadmissionpolicies]
  verbs: [get]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [list]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
