"""The demo's pod: `audit-sidecar serve` as a child process on loopback, between two stand-ins."""

import itertools
import json
import os
import re
import ssl
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from sidecar.tls.pod_pki import RECORD, ensure_pod_pki

AUDIT_SIDECAR = (sys.executable, "-m", "sidecar")

_resource_versions = itertools.count(41)


class _FlunderHandler(BaseHTTPRequestHandler):
    """A stand-in for an aggregated API server. It stores nothing, and answers each write with its object."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self) -> None:
        flunder = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        metadata, creates = flunder["metadata"], self.command == "POST"
        if creates:
            uid = str(uuid.uuid4())
            metadata.update(name=metadata["generateName"] + uid[:5], namespace="default", uid=uid)
        metadata["resourceVersion"] = str(next(_resource_versions))
        body = json.dumps(flunder).encode()
        self.send_response_only(HTTPStatus.CREATED if creates else HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT


def _write(port: int, tls: ssl.SSLContext, user: str, method: str, path: str, body: Any) -> Any:
    """A stand-in for kube-apiserver, which passes a user's request on with its front-proxy certificate."""
    headers = {"X-Remote-User": user, "Content-Type": "application/json"}
    with closing(HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)) as connection:
        connection.request(method, path, json.dumps(body), headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} got {response.status}: {response.read()!r}")
        return json.load(response)


@contextmanager
def running_pod(directory: Path, *flags: str) -> Iterator[Callable[[str, str, str, Any], Any]]:
    """Runs the pod with its files in `directory`, and yields `write(user, method, path, body)`."""
    # A cluster's front-proxy PKI has the same shape as a pod's: a CA and one client certificate.
    ensure_pod_pki(directory / "aggregator", directory / "front-proxy")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_cert_chain(directory / "aggregator" / RECORD)
    # Like an APIService with `insecureSkipTLSVerify`.
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    # If the demo itself runs in a pod, this sidecar must not call that pod's cluster.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KUBE")}

    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _FlunderHandler))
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
        # The server can start only now that the sidecar has written the pod's PKI.
        pki = directory / "backend-pki"
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_verify_locations(pki / "ca.crt")
        context.load_cert_chain(pki / "tls.crt", pki / "tls.key")
        context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        yield partial(_write, port, tls)


def _listening_port(sidecar: subprocess.Popen[str]) -> int:
    diagnostics = ""
    for line in sidecar.stderr or ():
        if match := re.search(r"listening on port (\d+)", line):
            return int(match[1])
        diagnostics += line
    raise RuntimeError(f"the sidecar did not start:\n{diagnostics}")
