"""The admin port: probes and metrics over plain HTTP, for anyone who can reach the pod."""

import socket
from collections.abc import Callable
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Gauge, generate_latest
from twisted.web import http

from sidecar.admin.limited_channel import LimitedFactory, respond
from sidecar.admin.server_probe import ServerProbe
from sidecar.net.reactor import Reactor
from sidecar.support import build

MAX_CONNECTIONS = 64
CONNECTION_SECONDS = 10

_BUILD_INFO = Gauge(
    "audit_sidecar_build_info", "Always 1. Its labels describe the build.", ["version", "python", "compiled"]
)


def serve_admin(
    reactor: Reactor,
    sock: socket.socket,
    problem: Callable[[], str | None],
    server: ServerProbe | None = None,
) -> None:
    """`problem` says why the process is not ready, if it is not. A sidecar also has a `server`."""
    _BUILD_INFO.labels(build.VERSION, build.PYTHON_VERSION, str(build.is_compiled()).lower()).set(1)
    reactor.adoptStreamPort(sock.fileno(), sock.family, _Admin(reactor, problem, server))
    sock.close()


class _Request(http.Request):
    def gotLength(self, length: int | None) -> None:
        super().gotLength(0)  # type: ignore[no-untyped-call]

    def handleContentChunk(self, data: bytes) -> None:
        """Discards the body. Twisted would store one of any size."""

    def process(self) -> None:
        channel: Any = self.channel
        if self.path == b"/metrics":
            self._respond(200, generate_latest(), CONTENT_TYPE_PLAIN_0_0_4)
        elif self.path == b"/readyz/server" and channel.factory.server:
            channel.factory.server.ask(self._answer_probe)
        elif self.path in (b"/livez", b"/readyz"):
            self._answer_probe(channel.factory.problem() if self.path == b"/readyz" else None)
        else:
            self._respond(404, b"not found\n")

    def _answer_probe(self, problem: str | None) -> None:
        self._respond(503 if problem else 200, f"{problem or 'ok'}\n".encode())

    def _respond(self, code: int, body: bytes, content_type: str = "text/plain") -> None:
        if self.channel is not None:  # or the caller has gone
            # Each connection gets one answer, so that a pipeline of scrapes cannot hold the loop.
            respond(self, code, content_type, body, close=True)


class _Admin(LimitedFactory):
    request_class = _Request

    def __init__(
        self, reactor: Reactor, problem: Callable[[], str | None], server: ServerProbe | None
    ) -> None:
        super().__init__(reactor, MAX_CONNECTIONS, CONNECTION_SECONDS, idle_seconds=CONNECTION_SECONDS)
        self.problem, self.server = problem, server
