"""The admin port: probes and metrics over plain HTTP, for anyone who can reach the pod."""

import platform
import socket
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, cast

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Gauge, generate_latest
from twisted.internet.interfaces import IReactorTime
from twisted.web import http

from sidecar.admin.limited_channel import LimitedChannel
from sidecar.net.connection_limiter import ConnectionLimiter
from sidecar.net.reactor import Reactor
from sidecar.support import metrics

MAX_CONNECTIONS = 64
CONNECTION_SECONDS = 10

_BUILD_INFO = Gauge(
    "audit_sidecar_build_info", "Always 1. Its labels describe the build.", ["version", "python", "compiled"]
)


def serve_admin(reactor: Reactor, sock: socket.socket, problem: Callable[[], str | None]) -> None:
    """`problem` says why the process is not ready, if it is not."""
    compiled = not str(metrics.__file__).endswith(".py")
    _BUILD_INFO.labels(version("audit-sidecar"), platform.python_version(), str(compiled).lower()).set(1)
    reactor.adoptStreamPort(sock.fileno(), sock.family, _Admin(reactor, problem))
    sock.close()


class _Request(http.Request):
    def gotLength(self, length: int | None) -> None:
        super().gotLength(0)  # type: ignore[no-untyped-call]

    def handleContentChunk(self, data: bytes) -> None:
        """Discards the body. Twisted would store one of any size."""

    def process(self) -> None:
        channel: Any = self.channel
        code, content_type, body = 404, "text/plain", b"not found\n"
        if self.path == b"/metrics":
            code, content_type, body = 200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest()
        elif self.path == b"/readyz" and (problem := channel.factory.problem()):
            code, body = 503, f"{problem}\n".encode()
        elif self.path in (b"/livez", b"/readyz"):
            code, body = 200, b"ok\n"
        # Each connection gets one answer, so that a pipeline of scrapes cannot hold the loop.
        channel.persistent = False
        self.setResponseCode(code)
        self.responseHeaders.setRawHeaders("Content-Type", [content_type])
        self.responseHeaders.setRawHeaders("Content-Length", [str(len(body))])
        self.responseHeaders.setRawHeaders("Connection", ["close"])
        self.write(body)  # type: ignore[no-untyped-call]
        self.finish()  # type: ignore[no-untyped-call]


class _Channel(LimitedChannel):
    requestFactory = _Request


class _Admin(http.HTTPFactory):
    protocol = _Channel  # type: ignore[assignment]
    noisy = False
    unauthenticated_seconds = CONNECTION_SECONDS

    def __init__(self, reactor: Reactor, problem: Callable[[], str | None]) -> None:
        super().__init__(reactor=cast(IReactorTime, reactor))
        self.problem, self.unauthenticated = problem, ConnectionLimiter(MAX_CONNECTIONS)

    def log(self, request: http.Request) -> None:
        """Logs nothing, since probes are not worth a line each."""
