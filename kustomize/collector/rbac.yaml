# Bind a service account to this role to let it send events. Each server's component does so.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: audit-collector-sender
rules:
- nonResourceURLs: [/audit-collector/events]
  verbs: [post]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [audit-collector]
  verbs: [get]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audit-collector
  namespace: kube-system
---
# The collector asks who a token's holder is, and whether they may send.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: audit-collector:auth-delegator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
- {kind: ServiceAccount, name: audit-collector, namespace: kube-system}
---
# It reads its own address, and announces it. Its key stays on the claim, so it needs no Secret.
# It also reads the size of its claim, and posts an Event for each gap in the trail.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: audit-collector
  namespace: kube-system
rules:
- apiGroups: [""]
  resources: [services]
  resourceNames: [audit-collector]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [audit-collector]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: audit-collector
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: audit-collector}
subjects:
- {kind: ServiceAccount, name: audit-collector, namespace: kube-system}
---
# Bind people to this role to let them read the trail with --cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: audit-collector-reader
  namespace: kube-system
rules:
- apiGroups: [""]
  resources: [pods/portforward]
  resourceNames: [audit-collector-0]
  verbs: [get, create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [audit-collector]
  verbs: [get]
