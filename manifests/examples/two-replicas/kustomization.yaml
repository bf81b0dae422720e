# Two pods of metrics-server, on different nodes where possible. Each has its own log and spool,
# so collect both. Start kube-apiserver with --enable-aggregator-routing=true to spread requests over them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- budget.yaml
patches:
- patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: metrics-server
      namespace: kube-system
    spec:
      replicas: 2
      template:
        spec:
          topologySpreadConstraints:
          - topologyKey: kubernetes.io/hostname
            maxSkew: 1
            whenUnsatisfiable: ScheduleAnyway
            labelSelector:
              matchLabels: {k8s-app: metrics-server}
