# The post-renderer for Helm 4, which runs the `audit-sidecar` on PATH. See docs/install.md.
apiVersion: v1
type: postrenderer/v1
name: audit-sidecar
version: 0.3.0
runtime: subprocess
runtimeConfig:
  platformCommand:
  - command: audit-sidecar
    args: [overlay, --format=manifests]
