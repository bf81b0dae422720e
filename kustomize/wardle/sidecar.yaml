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
    spec:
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
        - --audit-policy-file=/etc/audit-sidecar/policy/policy.yaml
        - --audit-redaction-file=/etc/audit-sidecar/redaction/redaction.yaml
        - --tolerate-invalid-config=true
        - --audit-log-path=/var/log/audit-sidecar/audit.log
        - --audit-log-maxsize=50
        - --audit-log-maxbackup=4
        - --shutdown-timeout=20s
        ports:
        - name: audit-admin
          containerPort: 9440
        startupProbe:
          httpGet:
            path: /readyz
            port: audit-admin
          timeoutSeconds: 5
          periodSeconds: 1
          failureThreshold: 120
        livenessProbe:
          httpGet:
            path: /livez
            port: audit-admin
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 3
        readinessProbe:
          httpGet:
            path: /livez
            port: 443
            scheme: HTTPS
          timeoutSeconds: 5
          periodSeconds: 5
          failureThreshold: 6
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
            cpu: '2'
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
      containers:
      - name: wardle-server
        volumeMounts:
        - name: audit-sidecar-backend-pki
          mountPath: /run/audit-sidecar/backend-pki
          readOnly: true
      volumes:
      - name: audit-sidecar-pki
        emptyDir:
          medium: Memory
          sizeLimit: 1Mi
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
      - name: audit-sidecar-redaction
        configMap:
          name: wardle-server-audit-redaction
