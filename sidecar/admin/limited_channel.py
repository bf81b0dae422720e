"""twisted.web for the admin port and the collector: its connections count against limits."""

from typing import Any, cast

from twisted.internet.interfaces import IReactorTime
from twisted.web import http

from sidecar.net.connection_limiter import ConnectionLimiter
from sidecar.net.reactor import Reactor


class LimitedChannel(http.HTTPChannel):
    """Until its caller is authenticated, it has a short life and is counted under the caller's address."""

    factory: Any
    transport: Any

    def connectionMade(self) -> None:
        super().connectionMade()  # type: ignore[no-untyped-call]
        self.requestFactory = self.factory.request_class
        self.address: str = self.transport.getPeer().host
        self._close = self.transport.abortConnection
        self._deadline = self.factory.reactor.callLater(self.factory.unauthenticated_seconds, self._close)
        self._count(self.address, self.factory.unauthenticated)

    def authenticate_as(self, name: str, limiter: ConnectionLimiter) -> None:
        self._uncount()
        self._count(name, limiter)

    def connectionLost(self, reason: Any = None) -> None:
        self._uncount()
        super().connectionLost(reason)  # type: ignore[no-untyped-call]

    def _count(self, owner: str, limiter: ConnectionLimiter) -> None:
        self._owner, self._limiter = owner.encode(), limiter
        limiter.add(self._owner, self._close)

    def _uncount(self) -> None:
        self._limiter.remove(self._owner, self._close)
        if self._deadline.active():
            self._deadline.cancel()


class LimitedFactory(http.HTTPFactory):
    """Logs no request. Those that are not yet authenticated get so many connections, for so many seconds."""

    protocol = LimitedChannel  # type: ignore[assignment]
    noisy = False
    request_class: type[http.Request]

    def __init__(self, reactor: Reactor, connections: int, seconds: int, idle_seconds: int) -> None:
        super().__init__(timeout=idle_seconds, reactor=cast(IReactorTime, reactor))
        self.unauthenticated, self.unauthenticated_seconds = ConnectionLimiter(connections), seconds

    def log(self, request: http.Request) -> None:
        pass


def respond(request: Any, code: int, content_type: str, body: bytes, *, close: bool) -> None:
    request.setResponseCode(code)
    request.setHeader("Content-Type", content_type)
    request.setHeader("Content-Length", str(len(body)))
    if close:
        request.channel.persistent = False
        request.setHeader("Connection", "close")
    request.write(body)
    request.finish()
