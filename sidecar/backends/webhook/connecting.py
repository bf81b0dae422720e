"""The way to a destination: its address, a proxy in between, and TLS.

Twisted's HostnameEndpoint and treq both put a host through IDNA, which refuses a name with `_`, and treq
refuses an IPv6 address too. So neither is told the host.
"""

import re
import socket
from functools import partial
from typing import Any, Final

from twisted.internet.defer import Deferred
from twisted.internet.endpoints import TCP4ClientEndpoint, connectProtocol, wrapClientTLS
from twisted.internet.error import ConnectError
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from twisted.web.client import Agent, ProxyAgent
from twisted.web.iweb import IAgentEndpointFactory
from zope.interface import implementer

from sidecar.kube.destination import Destination
from sidecar.support.threads import in_thread
from sidecar.tls.certificates import is_address

ANY_URL: Final = "http://receiver.invalid/"  # for treq to pass to a DestinationAgent

_STATUS_LINE: Final = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")
_LONGEST_PROXY_ANSWER: Final = 16 * 1024


@implementer(IAgentEndpointFactory)
class DestinationAgent:
    """An agent for treq that sends every request to `url`, which is at the destination."""

    def __init__(self, reactor: Any, pool: Any, destination: Destination, url: str) -> None:
        self._reactor, self._pool, self._destination, self._url = reactor, pool, destination, url

    def request(self, method: bytes, uri: bytes, headers: Any = None, bodyProducer: Any = None) -> Any:
        destination, proxy = self._destination, self._destination.proxy
        if proxy and not destination.tls:  # as in Go: many proxies allow CONNECT only to port 443
            if proxy.authorization:
                headers.setRawHeaders(b"proxy-authorization", [proxy.authorization])
            agent: Any = ProxyAgent(_endpoint(self._reactor, proxy), self._reactor, self._pool)  # type: ignore[no-untyped-call]
        else:
            agent = Agent.usingEndpointFactory(self._reactor, self, self._pool)  # type: ignore[no-untyped-call]
        return agent.request(method, self._url.encode(), headers, bodyProducer)

    def endpointForURI(self, uri: object) -> Any:
        return _endpoint(self._reactor, self._destination)


def _endpoint(reactor: Any, destination: Destination) -> Any:
    plain: Any = _PlainEndpoint(reactor, destination)
    return wrapClientTLS(destination.tls, plain, reactor) if destination.tls else plain


class _PlainEndpoint:
    """Makes a TCP connection to the destination, or a tunnel to it through its proxy."""

    def __init__(self, reactor: Any, destination: Destination) -> None:
        self._reactor, self._destination = reactor, destination

    def connect(self, factory: Any) -> Deferred[Any]:
        proxy = self._destination.proxy
        return Deferred.fromCoroutine(self._tunnel(proxy, factory) if proxy else self._dial(factory))

    async def _tunnel(self, proxy: Destination, factory: Any) -> Any:
        tunnel = _Tunnel(self._destination, proxy.authorization, factory)
        await connectProtocol(_endpoint(self._reactor, proxy), tunnel)  # type: ignore[no-untyped-call]
        return await tunnel.open()

    async def _dial(self, factory: Any) -> Any:
        host, port = self._destination.host, self._destination.port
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


class _Tunnel(Protocol):
    """Sends CONNECT to a proxy, and then hands the connection to a protocol that `factory` makes."""

    def __init__(self, target: Destination, authorization: bytes | None, factory: Any) -> None:
        self._target, self._authorization, self._factory = target, authorization, factory
        self._answer = b""
        self._inner: Any = None
        self._opened: Deferred[Any] = Deferred(lambda _: self._hang_up())

    def open(self) -> Deferred[Any]:
        host = self._target.host
        address = f"{f'[{host}]' if ':' in host else host}:{self._target.port}".encode()
        credentials = b"Proxy-Authorization: %b\r\n" % self._authorization if self._authorization else b""
        transport: Any = self.transport
        transport.write(b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (address, address, credentials))
        return self._opened

    def dataReceived(self, data: bytes) -> None:
        if self._inner:
            self._inner.dataReceived(data)
            return
        self._answer += data  # nothing follows its head, since in TLS the client speaks first
        if self._opened.called or (
            b"\r\n\r\n" not in self._answer and len(self._answer) < _LONGEST_PROXY_ANSWER
        ):
            return
        status = _STATUS_LINE.match(self._answer)
        if status and status[1] == b"200":
            self._inner = self._factory.buildProtocol(None)
            self._inner.makeConnection(self.transport)
            self._opened.callback(self._inner)
        else:
            self._opened.errback(OSError(f"the proxy answered {status[1].decode() if status else 'no HTTP'}"))
            self._hang_up()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self._inner:
            self._inner.connectionLost(reason)
        elif not self._opened.called:
            self._opened.errback(OSError("the proxy closed the connection"))

    def _hang_up(self) -> None:
        transport: Any = self.transport
        transport.abortConnection()
