"""The demo's pod: `audit-sidecar serve` as a child process on loopback, in front of a stand-in server."""

import json
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

from sidecar.demo.flunder_server import FlunderServer
from sidecar.tls.pod_pki import RECORD, ensure_pod_pki

AUDIT_SIDECAR = (sys.executable, "-m", "sidecar")


@dataclass(frozen=True)
class Aggregator:
    """A stand-in for kube-apiserver, which passes a user's request on with its front-proxy certificate."""

    port: int
    tls: ssl.SSLContext

    def write(self, user: str, method: str, path: str, body: Any) -> Any:
        headers = {"X-Remote-User": user, "Content-Type": "application/json"}
        with closing(HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=30)) as connection:
            connection.request(method, path, json.dumps(body), headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise RuntimeError(f"{method} {path} got {response.status}: {response.read()!r}")
            return json.load(response)


@contextmanager
def running_pod(directory: Path, *flags: str) -> Iterator[Aggregator]:
    """Runs the pod with its files in `directory`, and yields the only caller that the sidecar trusts."""
    # A cluster's front-proxy PKI has the same shape as a pod's: a CA and one client certificate.
    ensure_pod_pki(directory / "aggregator", directory / "front-proxy")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_cert_chain(directory / "aggregator" / RECORD)
    # Like an APIService with `insecureSkipTLSVerify`.
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    # If the demo itself runs in a pod, this sidecar must not call that pod's cluster.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KUBE")}

    with ExitStack() as stack:
        server = stack.enter_context(FlunderServer())
        command = [
            *AUDIT_SIDECAR,
            "serve",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
            "--admin-port=0",
            f"--backend-url=https://127.0.0.1:{server.server_port}",
            "--pki-dir=pki",
            "--backend-pki-dir=backend-pki",
            "--requestheader-client-ca-file=front-proxy/ca.crt",
            *flags,
        ]
        sidecar = subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True)
        stack.enter_context(sidecar)
        stack.callback(sidecar.terminate)
        port = _listening_port(sidecar)
        server.start(directory / "backend-pki")
        stack.callback(server.shutdown)
        yield Aggregator(port, tls)


def _listening_port(sidecar: subprocess.Popen[str]) -> int:
    diagnostics = ""
    for line in sidecar.stderr or ():
        if match := re.search(r"listening on port (\d+)", line):
            return int(match[1])
        diagnostics += line
    raise RuntimeError(f"the sidecar did not start:\n{diagnostics}")
