# A pod of its own, so that the collector never has the bucket's credentials, and never waits for the bucket.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: audit-archive
  namespace: kube-system
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: OnFailure
          automountServiceAccountToken: false
          # Only the collector's node can mount its claim.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
              - topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: audit-collector}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
          - name: rclone
            image: rclone/rclone:1.73
            workingDir: /log
            command:
            - sh
            - -euc
            # The digests are listed first and copied last, so that none arrives without its files.
            # A file of metadata has old events, so it waits for the digest that explains it.
            - |
              digests=$(ls digests | grep '^[0-9]')
              newest=digests/$(echo "$digests" | tail -n 1)
              find . -name '*.zst' ! \( -name 'metadata-*' -newer "$newest" \) | cut -c 3- |
                rclone copy --immutable --size-only --files-from - . "$DESTINATION"
              echo "$digests" | rclone copy --immutable --size-only --files-from - digests "$DESTINATION/digests"
            # DESTINATION, such as archive:BUCKET/log, and the remote's settings, such as RCLONE_CONFIG_ARCHIVE_TYPE.
            envFrom:
            - secretRef: {name: audit-archive}
            resources:
              requests: {cpu: 10m, memory: 128Mi}
              limits: {memory: 512Mi}
            securityContext:
              readOnlyRootFilesystem: true
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
            - {name: data, mountPath: /log, subPath: log, readOnly: true}  # the keys are outside this folder
          volumes:
          - name: data
            persistentVolumeClaim: {claimName: data-audit-collector-0}
