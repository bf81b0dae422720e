# Takes events while the collector is away, and hands them on. collector.yaml explains what the two share.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: audit-collector-standby
  namespace: kube-system
  labels:
    app.kubernetes.io/name: audit-collector-standby
spec:
  serviceName: audit-collector
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: audit-collector-standby
  template:
    metadata:
      labels:
        app.kubernetes.io/name: audit-collector-standby
        audit-sidecar/collector: "true"
      annotations:
        audit-sidecar/collector-name: audit-collector
    spec:
      serviceAccountName: audit-collector
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 130
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {audit-sidecar/collector: "true"}
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: audit-collector
        image: audit-sidecar
        args:
        - collect
        - --standby
        - --secure-port=9443
        - --admin-port=9440
        - --shutdown-delay-duration=5s
        - --announce=$(COLLECTOR_NAMESPACE)/$(COLLECTOR_NAME)
        - --audit-collector=$(COLLECTOR_NAMESPACE)/$(COLLECTOR_NAME)
        - --audit-collector-token-file=/run/audit-collector/token
        - --pki-dir=/var/lib/audit-collector/pki
        - --audit-webhook-spool-dir=/var/lib/audit-collector/spool
        - --audit-webhook-spool-maxsize=768
        env:
        - name: COLLECTOR_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: COLLECTOR_NAME
          valueFrom:
            fieldRef: {fieldPath: "metadata.annotations['audit-sidecar/collector-name']"}
        ports:
        - {name: standby, containerPort: 9443}
        - {name: audit-admin, containerPort: 9440}
        startupProbe:
          exec:
            command: [audit-sidecar, ready, --admin-port=9440]
          timeoutSeconds: 30
          periodSeconds: 1
          failureThreshold: 10
        livenessProbe:
          httpGet: {path: /livez, port: audit-admin}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: audit-admin}
          timeoutSeconds: 5
          periodSeconds: 2
        resources:
          requests: {cpu: 10m, memory: 96Mi}
          limits: {memory: 1Gi}
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: data, mountPath: /var/lib/audit-collector}
        - {name: token, mountPath: /run/audit-collector, readOnly: true}
      volumes:
      - name: token
        projected:
          sources:
          - serviceAccountToken: {audience: audit-collector, expirationSeconds: 3600, path: token}
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
