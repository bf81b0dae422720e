"""A connection of twisted.web that counts against a limit, and may be closed to make room."""

from typing import Any

from twisted.web import http

from sidecar.net.connection_limiter import ConnectionLimiter


class LimitedChannel(http.HTTPChannel):
    """Until its caller is authenticated, it has a short life and is counted under the caller's address.

    Its factory has a ConnectionLimiter in `unauthenticated`, and that life in `unauthenticated_seconds`.
    """

    factory: Any
    transport: Any

    def connectionMade(self) -> None:
        super().connectionMade()  # type: ignore[no-untyped-call]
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
