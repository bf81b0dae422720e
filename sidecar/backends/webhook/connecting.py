"""Opens a connection to a destination.

Twisted's HostnameEndpoint and treq both put a host through IDNA, which refuses a name with `_`, and treq
refuses an IPv6 address too. So neither is told the name.
"""

import socket
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.endpoints import TCP4ClientEndpoint, wrapClientTLS
from twisted.internet.error import ConnectError
from twisted.web.iweb import IAgentEndpointFactory
from zope.interface import implementer

from sidecar.kube.destination import Destination
from sidecar.support.threads import in_thread
from sidecar.tls.certificates import is_address


@implementer(IAgentEndpointFactory)
class Connector:
    """Gives Twisted's Agent a connection to the destination, whatever the host in a request's URL."""

    def __init__(self, reactor: Any, destination: Destination) -> None:
        self._reactor, self._destination = reactor, destination

    def endpointForURI(self, uri: object) -> Any:
        tls = self._destination.tls
        return wrapClientTLS(tls, self, self._reactor) if tls else self  # type: ignore[arg-type]

    def connect(self, factory: Any) -> Deferred[Any]:
        return Deferred.fromCoroutine(self._connect(self._destination.host, self._destination.port, factory))

    async def _connect(self, host: str, port: int, factory: Any) -> Any:
        addresses = [host] if is_address(host) else await in_thread(self._reactor, partial(_resolve, host))
        seconds = self._destination.connect_seconds / len(addresses)
        # Despite its name, this endpoint takes addresses of both families.
        *others, last = [TCP4ClientEndpoint(self._reactor, address, port, seconds) for address in addresses]
        for endpoint in others:
            try:
                return await endpoint.connect(factory)
            except ConnectError:
                continue
        return await last.connect(factory)


def _resolve(host: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
