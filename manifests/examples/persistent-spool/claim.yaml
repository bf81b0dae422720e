apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: audit-sidecar-spool
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
