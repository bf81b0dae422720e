# What `audit-sidecar check` needs, for whoever runs it without being an administrator.
# To compare a serving certificate with its caBundle it also needs `get` on that one Secret.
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
  verbs: [list]
- apiGroups: [""]
  resources: [nodes, pods]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
