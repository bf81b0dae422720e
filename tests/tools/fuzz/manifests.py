"""The target for the manifests that `overlay` reads."""

import io
from contextlib import redirect_stdout

from sidecar.cli import overlay
from sidecar.cli.main import build_parser
from sidecar.gocompat import yamljson
from sidecar.support.errors import ConfigError
from tests.tools.fuzz.configuration import YAML_WORDS
from tests.tools.fuzz.target import scratch, target

_PARSER = build_parser("overlay")

_MANIFESTS = b"""apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, namespace: a}
spec:
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
      - name: server
        %b
        ports: [{name: https, containerPort: 443}]
        volumeMounts: [{name: certs, mountPath: /certs}]
      volumes: [{name: certs, secret: {secretName: certs}}]
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Service
  metadata: {name: api, namespace: a}
  spec: {selector: {app: shop}, ports: [{port: 443, targetPort: https}]}
- kind: APIService
  metadata: {name: v1.shop.example}
  spec: {group: shop.example, service: {name: api, namespace: a}, insecureSkipTLSVerify: true}
"""


@target(
    [
        _MANIFESTS % b"args: [--secure-port=443, --tls-min-version, VersionTLS13]",
        _MANIFESTS % b"command: [/s, --tls-cert-file=/certs/a.crt, --tls-private-key-file, /certs/a.key]",
        _MANIFESTS % b'args: ["--client-ca-file=/certs/ca", "--requestheader-allowed-names=a,b"]',
    ],
    YAML_WORDS
    + b"|$(A)|\\n|--secure-port=|--cert-dir=|--requestheader-client-ca-file=/certs/x|hostNetwork: true",
)
def manifests(data):
    """A refusal writes nothing. Otherwise Kubernetes reads back a sidecar, and the input stayed text."""
    with scratch() as directory, redirect_stdout(io.StringIO()) as summary:
        source, output = directory / "server.yaml", directory / "component"
        source.write_bytes(data)
        try:
            overlay.run(_PARSER.parse_args(["overlay", str(source), f"--output={output}"]))
        except ConfigError:
            assert not output.exists()
            return
        files = {
            path.name: yamljson.load_all(path.read_bytes(), unique_keys=True) for path in output.iterdir()
        }
    assert all(line.isprintable() for line in summary.getvalue().split("\n"))
    [kustomization], [patch] = files["kustomization.yaml"], files["sidecar.yaml"]
    assert next(iter(kustomization)) == "apiVersion"
    [sidecar] = patch["spec"]["template"]["spec"]["initContainers"]
    assert sidecar["name"] == "audit-sidecar"
    assert sidecar["args"][0] == "serve"
    assert all(argument.startswith("--") for argument in sidecar["args"][1:])
    mount_points = [mount["mountPath"] for mount in sidecar["volumeMounts"]]
    assert len(set(mount_points)) == len(mount_points)
