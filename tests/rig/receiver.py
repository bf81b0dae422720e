"""A webhook receiver on loopback, in threads of the test process.

    with Receiver() as receiver:
        flag = f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}"
        ...
        events = receiver.wait_for(3)

`stop()` and `start()` make an outage on one port. Set `answer` to misbehave in other ways.
"""

import contextlib
import json
import socket
import ssl
import threading
from dataclasses import dataclass
from email.message import Message
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig.audit_log import of_requests

HANG = "hang"  # say nothing until the receiver stops
HANG_UP = "hang up"  # close the connection without a word


def serving(credential, client_ca=None):
    """TLS for a Receiver, which demands a client certificate if there is a `client_ca`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(credential.cert_file, credential.key_file)
    if client_ca:
        context.load_verify_locations(client_ca.cert_file)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@dataclass
class Post:
    target: str
    headers: Message
    body: bytes
    client_name: str | None  # the common name in the client's certificate

    @cached_property
    def events(self):
        if self.body[-1:] in (b"", b"\n"):  # NDJSON
            return [json.loads(line) for line in self.body.splitlines()]
        document = json.loads(self.body)
        if "resourceLogs" in document:
            records = [r for each in document["resourceLogs"] for r in each["scopeLogs"][0]["logRecords"]]
            return [json.loads(record["body"]["stringValue"]) for record in records]
        assert (document["kind"], document["apiVersion"]) == ("EventList", "audit.k8s.io/v1")
        return document["items"]


class Receiver:
    """`posts` is every request seen. `events` is what was answered 2xx, but for the sidecar's own events.

    `answer(post)` returns a status, a tuple of status, headers and perhaps a body, HANG or HANG_UP.
    `answer_early(length)` may return the same, which is then given without reading the body.
    `tls` is a server-side ssl.SSLContext, and may be replaced at any time.
    """

    def __init__(self, tls=None, address="127.0.0.1"):
        self.tls, self.address = tls, address
        self.answer = lambda post: 200
        self.answer_early = lambda length: None
        self.posts = []
        self.events = []
        self._changed = threading.Condition()
        self._connections = set()
        self._server = None
        # Bound but never listening, so that nobody else gets the port during an outage.
        self._reservation = socket.socket(_family(address))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((address, 0))
        self.port = self._reservation.getsockname()[1]
        host = f"[{address}]" if ":" in address else address
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}/audit"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()

    def start(self):
        self._stopped = threading.Event()
        self._server = _Server((self.address, self.port))
        self._server.receiver = self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()
            self._stopped.set()
            for connection in list(self._connections):
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def wait_for(self, wanted, timeout=30):
        """Returns the events once there are `wanted` of them, or once `wanted(events)` is true."""
        done = wanted if callable(wanted) else lambda events: len(events) >= wanted
        with self._changed:
            if not self._changed.wait_for(lambda: done(self.events), timeout):
                raise TimeoutError(f"gave up with {len(self.events)} events from {len(self.posts)} POSTs")
            return list(self.events)

    def write_kubeconfig(self, directory, cluster=(), user=()):
        """`cluster` and `user` are further kubeconfig fields, such as {"certificate-authority": ...}."""
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "receiver", "cluster": {"server": self.url, **dict(cluster)}}],
            "users": [{"name": "sidecar", "user": dict(user)}],
            "contexts": [{"name": "audit", "context": {"cluster": "receiver", "user": "sidecar"}}],
            "current-context": "audit",
        }
        path = directory / "webhook.kubeconfig"
        path.write_text(json.dumps(config, default=str))
        return path


def _family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class _Server(ThreadingHTTPServer):
    def __init__(self, address):
        self.address_family = _family(address[0])
        super().__init__(address, _Handler)

    def finish_request(self, connection, address):
        receiver = self.receiver
        with contextlib.suppress(OSError):  # clients get killed, and handshakes fail, on purpose
            if receiver.tls:
                connection = receiver.tls.wrap_socket(connection, server_side=True)
            with connection:
                receiver._connections.add(connection)
                try:
                    super().finish_request(connection, address)
                finally:
                    receiver._connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        receiver = self.server.receiver
        length = int(self.headers["Content-Length"])
        self.close_connection = True
        answer = early = receiver.answer_early(length)
        if not early:
            post = Post(self.path, self.headers, self.rfile.read(length), self._client_name())
            if len(post.body) < length:
                return
            receiver.posts.append(post)
            answer = receiver.answer(post)
        if answer == HANG:
            receiver._stopped.wait()
        if answer in (HANG, HANG_UP):
            return
        status, headers, body = (*answer, b"")[:3] if isinstance(answer, tuple) else (answer, {}, b"")
        if 200 <= status < 300:
            with receiver._changed:
                receiver.events += of_requests(post.events)
                receiver._changed.notify_all()
        self.close_connection = bool(early)
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _client_name(self):
        certificate = self.server.receiver.tls and self.connection.getpeercert()
        return dict(name[0] for name in certificate["subject"])["commonName"] if certificate else None

    def log_message(self, *_):
        pass
