"""A stand-in for an aggregated API server. It stores nothing, and answers each write with its object."""

import itertools
import json
import ssl
import threading
import uuid
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_resource_versions = itertools.count(41)


class FlunderServer(ThreadingHTTPServer):
    """Has its port from the outset, but can start only once the sidecar has written the pod's PKI."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _WriteHandler)

    def start(self, pki_dir: Path) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pki_dir / "tls.crt", pki_dir / "tls.key")
        context.load_verify_locations(pki_dir / "ca.crt")
        context.verify_mode = ssl.CERT_REQUIRED
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _WriteHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        flunder, uid = self._read_object(), str(uuid.uuid4())
        metadata = flunder["metadata"]
        metadata.update(name=metadata["generateName"] + uid[:5], namespace="default", uid=uid)
        self._answer(HTTPStatus.CREATED, flunder)

    def do_PUT(self) -> None:
        self._answer(HTTPStatus.OK, self._read_object())

    def _read_object(self) -> Any:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def _answer(self, status: HTTPStatus, flunder: Any) -> None:
        flunder["metadata"]["resourceVersion"] = str(next(_resource_versions))
        body = json.dumps(flunder).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
