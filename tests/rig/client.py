"""A TLS client that speaks as the aggregator, or as anyone else.

Client(port, credential, identity("ana", ["clerks"])).request("POST", FLUNDERS, flunder())  # the aggregator
Client(port, headers=bearer("token")).get("/metrics")                                       # a direct caller
Client(port).connect()                                                                      # a raw TLS socket
"""

import http.client
import json
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.parse import quote

TIMEOUT = 30


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def audit_id(self) -> str:
        return self.headers["Audit-Id"]


def client_context(cert_file: Path | None = None, key_file: Path | None = None) -> ssl.SSLContext:
    """Does not verify the server, like an APIService with `insecureSkipTLSVerify`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    if cert_file:
        context.load_cert_chain(cert_file, key_file)
    return context


def send(
    connection: http.client.HTTPConnection,
    method: str,
    target: str,
    headers: Iterable[tuple[str, str]],
    body: Any = None,
) -> None:
    """Sends bytes as they are, and any other body as JSON."""
    headers = list(headers)
    if body is not None:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers.append(("Content-Length", str(len(body))))
        if not any(name.lower() == "content-type" for name, _ in headers):
            headers.append(("Content-Type", "application/json"))
    connection.putrequest(method, target, skip_accept_encoding=True)
    for name, value in headers:
        connection.putheader(name, value.encode())
    connection.endheaders(body)


def receive(connection: http.client.HTTPConnection) -> Reply:
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read())


def identity(user, groups=(), uid=None, extra=None):
    """The headers in which the aggregator names a user. `extra` maps a key to a list of values."""
    return [
        ("X-Remote-User", user),
        *([("X-Remote-Uid", uid)] if uid else []),
        *(("X-Remote-Group", group) for group in groups),
        *(
            (f"X-Remote-Extra-{quote(key, safe='')}", v)
            for key, values in (extra or {}).items()
            for v in values
        ),
    ]


def bearer(token):
    return [("Authorization", f"Bearer {token}")]


def read_to_end(connection):
    """Everything that a raw socket yields until it is closed or reset."""
    received = bytearray()
    try:
        while data := connection.recv(65536):
            received += data
    except ConnectionError:
        pass
    return bytes(received)


class Client:
    """One keep-alive connection, for one thread. `headers` go with every request."""

    def __init__(self, port, credential=None, headers=(), host="127.0.0.1"):
        self.host, self.port = host, port
        self.headers = list(headers)
        self.context = (
            client_context(credential.cert_file, credential.key_file) if credential else client_context()
        )
        self.connection = http.client.HTTPSConnection(host, port, context=self.context, timeout=TIMEOUT)

    def request(self, method, target, body=None, headers=()):
        """Returns a Reply (status, headers, body, json(), audit_id). Any body but bytes goes as JSON."""
        try:
            self.send(method, target, body, headers)
            return receive(self.connection)
        except BaseException:
            self.close()
            raise

    def get(self, target, headers=()):
        return self.request("GET", target, headers=headers)

    def send(self, method, target, body=None, headers=()):
        """Sends without waiting for the answer. `headers` is a dict or a list of pairs."""
        pairs = headers.items() if isinstance(headers, dict) else headers
        send(self.connection, method, target, [*self.headers, *pairs], body)

    def stream(self, target, headers=()):
        """Starts a GET, such as a watch, and returns the http.client response to `readline()` from."""
        self.send("GET", target, headers=headers)
        return self.connection.getresponse()

    def connect(self):
        """A new TLS socket with this client's certificate, for bytes that http.client would not write."""
        return self.context.wrap_socket(socket.create_connection((self.host, self.port), TIMEOUT))

    def close(self):
        self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
