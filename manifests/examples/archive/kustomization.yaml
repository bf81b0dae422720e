# Copies the collector's closed files and digests to a bucket: see docs/verifying.md.
# List it in the same kustomization as the collector.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- cron-job.yaml
