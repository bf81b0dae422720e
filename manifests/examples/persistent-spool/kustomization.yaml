# Keeps the webhook's queue when the pod is replaced. List it after kustomize/webhook.
#
# Only one sidecar can hold a spool, so there is one replica and the old pod ends before the new one starts:
# the API is down during each rollout. A StatefulSet with a claim for each replica avoids that.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- claim.yaml
patches:
- target:
    kind: Deployment
    labelSelector: audit-sidecar/enabled=true
  patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: any
    spec:
      replicas: 1
      strategy: {$patch: replace, type: Recreate}
      template:
        spec:
          volumes:
          - name: audit-sidecar-spool
            emptyDir: null
            persistentVolumeClaim: {claimName: audit-sidecar-spool}
replacements:
- source: {kind: AuditSidecarGuard, fieldPath: metadata.namespace}
  targets:
  - select: {kind: PersistentVolumeClaim, name: audit-sidecar-spool}
    fieldPaths: [metadata.namespace]
    options: {create: true}
