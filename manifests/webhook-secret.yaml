# What kustomize/webhook reads. Put in your receiver, and create it in the server's namespace.
# Further keys become files beside the kubeconfig, which can name them: `certificate-authority: ca.crt`.
apiVersion: v1
kind: Secret
metadata:
  name: audit-sidecar-webhook
stringData:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: audit
    contexts:
    - name: audit
      context: {cluster: receiver, user: sidecar}
    clusters:
    - name: receiver
      cluster: {server: "https://receiver.example:9444/audit"}
    users:
    - name: sidecar
      user: {token: replace-me}
