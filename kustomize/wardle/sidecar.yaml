# The sidecar and its volumes.
# Written by `audit-sidecar overlay`, which overwrites this file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wardle-server
  labels:
    audit-sidecar/enabled: 'true'
spec:
  template:
    metadata:
      labels:
        audit-sidecar/enabled: 'true'
        audit-sidecar/server: wardle-server
      annotations:
        audit-sidecar/collector-namespace: kube-system
        audit-sidecar/collector-name: audit-collector
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: audit-sidecar-pki,audit-sidecar-backend-pki,audit-sidecar-log,audit-sidecar-collector-spool,audit-sidecar-spool
    spec:
      containers:
      - name: wardle-server
        lifecycle:
          preStop:
            sleep:
              seconds: 5
        volumeMounts:
        - name: audit-sidecar-backend-pki
          mountPath: /run/audit-sidecar/backend-pki
          readOnly: true
      terminationGracePeriodSeconds: 90
      securityContext:
        fsGroup: 65532
      initContainers:
      - name: audit-sidecar
        image: audit-sidecar
        restartPolicy: Always
        args:
        - serve
        - --secure-port=443
        - --admin-port=9440
        - --backend-url=https://127.0.0.1:9441
        - --pki-dir=/run/audit-sidecar/pki
        - --backend-pki-dir=/run/audit-sidecar/backend-pki
        - --memory-limit=$(MEMORY_LIMIT)
        - --audit-policy-file=/etc/audit-sidecar/policy/policy.yaml
        - --audit-redaction-file=/etc/audit-sidecar/redaction/redaction.yaml
        - --tolerate-invalid-config=true
        - --audit-key-file=/etc/audit-sidecar/key
        - --audit-log-path=/var/log/audit-sidecar/audit.log
        - --audit-log-maxsize=50
        - --audit-log-maxbackup=4
        - --shutdown-timeout=80s
        - --audit-collector=$(COLLECTOR_NAMESPACE)/$(COLLECTOR_NAME)
        - --audit-collector-token-file=/run/audit-sidecar/collector/token
        - --audit-webhook-spool-dir=/var/spool/audit-sidecar-collector
        - --audit-webhook-spool-maxsize=256
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        - name: MEMORY_LIMIT
          valueFrom:
            resourceFieldRef:
              resource: limits.memory
              divisor: '1'
        - name: COLLECTOR_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['audit-sidecar/collector-namespace']
        - name: COLLECTOR_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['audit-sidecar/collector-name']
        ports:
        - name: audit-admin
          containerPort: 9440
        startupProbe:
          exec:
            command:
            - audit-sidecar
            - ready
            - --admin-port=9440
          timeoutSeconds: 30
          periodSeconds: 1
          failureThreshold: 5
        livenessProbe:
          httpGet:
            path: /livez
            port: audit-admin
          timeoutSeconds: 5
          terminationGracePeriodSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz/server
            port: audit-admin
          timeoutSeconds: 10
          periodSeconds: 1
          failureThreshold: 3
        lifecycle:
          preStop:
            exec:
              command:
              - audit-sidecar
              - drain
              - --pki-dir=/run/audit-sidecar/pki
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
            ephemeral-storage: 1Gi
          limits:
            cpu: '1'
            memory: 512Mi
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: audit-sidecar-pki
          mountPath: /run/audit-sidecar/pki
        - name: audit-sidecar-backend-pki
          mountPath: /run/audit-sidecar/backend-pki
        - name: audit-sidecar-log
          mountPath: /var/log/audit-sidecar
        - name: audit-sidecar-policy
          mountPath: /etc/audit-sidecar/policy
          readOnly: true
        - name: audit-sidecar-redaction
          mountPath: /etc/audit-sidecar/redaction
          readOnly: true
        - name: audit-sidecar-key
          mountPath: /etc/audit-sidecar/key
          readOnly: true
        - name: audit-sidecar-collector-token
          mountPath: /run/audit-sidecar/collector
          readOnly: true
        - name: audit-sidecar-collector-spool
          mountPath: /var/spool/audit-sidecar-collector
      volumes:
      - name: audit-sidecar-pki
        emptyDir:
          medium: Memory
          sizeLimit: 16Mi
      - name: audit-sidecar-backend-pki
        emptyDir:
          medium: Memory
          sizeLimit: 1Mi
      - name: audit-sidecar-log
        emptyDir:
          sizeLimit: 400Mi
      - name: audit-sidecar-policy
        configMap:
          name: wardle-server-audit-policy
          optional: true
      - name: audit-sidecar-redaction
        configMap:
          name: wardle-server-audit-redaction
          optional: true
      - name: audit-sidecar-key
        secret:
          secretName: audit-sidecar-key
          optional: true
          defaultMode: 288
      - name: audit-sidecar-collector-token
        projected:
          sources:
          - serviceAccountToken:
              audience: audit-collector
              expirationSeconds: 3600
              path: token
      - name: audit-sidecar-collector-spool
        emptyDir:
          sizeLimit: 320Mi
