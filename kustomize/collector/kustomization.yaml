# The collector, which keeps the events of every audited server in the cluster: see docs/collector.md.
# List it in one kustomization only.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- collector.yaml
- standby.yaml
- rbac.yaml
configurations:
- renaming.yaml
