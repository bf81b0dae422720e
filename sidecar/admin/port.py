"""The admin port: probes and metrics over plain HTTP, for anyone who can reach the pod."""

import socket
from collections.abc import Callable
from typing import Any, cast

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from twisted.internet.interfaces import IReactorTime
from twisted.web import http

from sidecar.admin.stranger_channel import StrangerChannel
from sidecar.net.connection_limiter import ConnectionLimiter
from sidecar.net.reactor import Reactor

MAX_CONNECTIONS = 64
CONNECTION_SECONDS = 10


def serve_admin(reactor: Reactor, sock: socket.socket, ready: Callable[[], bool]) -> None:
    reactor.adoptStreamPort(sock.fileno(), sock.family, _Admin(reactor, ready))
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
        elif self.path == b"/readyz" and not channel.factory.ready():
            code, body = 503, b"no requestheader trust is loaded yet\n"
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


class _Channel(StrangerChannel):
    requestFactory = _Request


class _Admin(http.HTTPFactory):
    protocol = _Channel  # type: ignore[assignment]
    noisy = False
    stranger_seconds = CONNECTION_SECONDS

    def __init__(self, reactor: Reactor, ready: Callable[[], bool]) -> None:
        super().__init__(reactor=cast(IReactorTime, reactor))
        self.ready, self.strangers = ready, ConnectionLimiter(MAX_CONNECTIONS)

    def log(self, request: http.Request) -> None:
        """Logs nothing, since probes are not worth a line each."""
