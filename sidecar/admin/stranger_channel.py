"""A connection of twisted.web whose caller has not proved who it is."""

from typing import Any

from twisted.web import http


class StrangerChannel(http.HTTPChannel):
    """Until `trust` is called, it has a short life and may be closed to make room.

    Its factory has a ConnectionLimiter in `strangers`, and the length of that life in `stranger_seconds`.
    """

    factory: Any
    transport: Any

    def connectionMade(self) -> None:
        super().connectionMade()  # type: ignore[no-untyped-call]
        self.address: str = self.transport.getPeer().host
        factory, close = self.factory, self.transport.abortConnection
        self._deadline = factory.reactor.callLater(factory.stranger_seconds, close)
        factory.strangers.add(self.address.encode(), close)

    def trust(self) -> None:
        self.factory.strangers.remove(self.address.encode(), self.transport.abortConnection)
        if self._deadline.active():
            self._deadline.cancel()

    def connectionLost(self, reason: Any = None) -> None:
        self.trust()
        super().connectionLost(reason)  # type: ignore[no-untyped-call]
