# Each port leads to the one pod that has a port of that name.
apiVersion: v1
kind: Service
metadata:
  name: audit-collector
  namespace: kube-system
spec:
  # A pod that is ending must stay in reach, even on a node that is shutting down and so is not ready.
  publishNotReadyAddresses: true
  selector:
    audit-sidecar/collector: "true"
  ports:
  - {name: https, port: 9443, targetPort: https}
  - {name: standby, port: 9444, targetPort: standby}
---
# The collector and its standby write their addresses and certificates here, and senders read them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: audit-collector
  namespace: kube-system
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: audit-collector
  namespace: kube-system
  labels:
    app.kubernetes.io/name: audit-collector
spec:
  serviceName: audit-collector
  replicas: 1
  # Under the default policy, a pod that never became ready would hold up the rollout that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: audit-collector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: audit-collector
        audit-sidecar/collector: "true"
      annotations:
        audit-sidecar/collector-name: audit-collector
    spec:
      serviceAccountName: audit-collector
      # A node that shuts down ends its critical pods last, and metrics-server is one.
      priorityClassName: system-cluster-critical
      # It usually ends after 5 s, but waits for up to 90 s more for audited pods that are ending too.
      terminationGracePeriodSeconds: 130
      # Only preferred, so that a cluster of one node runs both.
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
        - --secure-port=9443
        - --admin-port=9440
        - --read-port=9441
        - --shutdown-delay-duration=5s
        - --forwarder-names=system:serviceaccount:$(COLLECTOR_NAMESPACE):$(SERVICE_ACCOUNT)  # the standby
        - --announce=$(COLLECTOR_NAMESPACE)/$(COLLECTOR_NAME)
        - --pki-dir=/var/lib/audit-collector/pki
        - --audit-log-path=/var/lib/audit-collector/log/audit.log
        - --kube-apiserver-log-path=/var/lib/audit-collector/kube-apiserver/audit.log
        # The claim's size is the only limit.
        - --claim=$(COLLECTOR_NAMESPACE)/data-$(POD_NAME)
        - --audit-log-maxbackup=0
        - --audit-log-maxage=0
        - --audit-webhook-spool-dir=/var/lib/audit-collector/spool
        env:
        - name: COLLECTOR_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: COLLECTOR_NAME
          valueFrom:
            fieldRef: {fieldPath: "metadata.annotations['audit-sidecar/collector-name']"}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: SERVICE_ACCOUNT
          valueFrom:
            fieldRef: {fieldPath: spec.serviceAccountName}
        - {name: TMPDIR, value: /dev/shm}  # for commands under kubectl exec; an emptyDir would hold up a drain
        ports:
        - {name: https, containerPort: 9443}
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
          requests: {cpu: 50m, memory: 192Mi}
          limits: {memory: 1Gi}
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: data, mountPath: /var/lib/audit-collector}
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 10Gi}
