"""The API relay's connections to kube-apiserver."""

import logging
import socket
import time
from typing import Final

from sidecar.kube.own_cluster import ApiEndpoint
from sidecar.net.event_loop import EventLoop
from sidecar.net.tls_connection import TlsConnection
from sidecar.proxy.http1_upstream import Http1Pool
from sidecar.support.clock import repeat
from sidecar.support.threads import in_thread
from sidecar.tls.certificates import PresentedChain, is_address
from sidecar.tls.chains import server_problem
from sidecar.tls.contexts import checking_context

log: Final = logging.getLogger(__name__)

MAX_CONNECTIONS: Final = 2048

_RESOLVE_SECONDS: Final = 10


class ApiServerPool(Http1Pool):
    """Verifies kube-apiserver as client-go would, and presents no certificate of its own."""

    def __init__(self, loop: EventLoop, endpoint: ApiEndpoint) -> None:
        self._endpoint = endpoint
        self._addresses: list[str] = [endpoint.host] if is_address(endpoint.host) else []
        self._last_dialled: TlsConnection | None = None
        self._failures = 0
        context = checking_context(self._accepts)
        super().__init__(loop, (endpoint.host, endpoint.port), context, MAX_CONNECTIONS, "kube-apiserver")
        if not self._addresses:
            self._resolve()
            repeat(loop.reactor, _RESOLVE_SECONDS, lambda: in_thread(loop.reactor, self._resolve))

    def dial(self) -> TlsConnection | None:
        addresses, last = self._addresses, self._last_dialled
        if not addresses:
            return None
        if last is not None and last.closed and not last.established:
            self._failures += 1  # which moves on to the name's next address
        self._address = (addresses[self._failures % len(addresses)], self._endpoint.port)
        self._last_dialled = connection = super().dial()
        if connection is not None:
            if not is_address(self._endpoint.server_name):
                connection.tls.session.set_tlsext_host_name(self._endpoint.server_name.encode())
            connection.tls.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            # A silent peer is given up after 45 s, as client-go's HTTP/2 pings would have done.
            for option, value in (
                (socket.TCP_KEEPIDLE, 30),
                (socket.TCP_KEEPINTVL, 5),
                (socket.TCP_KEEPCNT, 3),
            ):
                connection.tls.socket.setsockopt(socket.IPPROTO_TCP, option, value)
        return connection

    def _accepts(self, chain: PresentedChain) -> bool:
        endpoint = self._endpoint
        problem = server_problem(endpoint.authorities.current, chain, endpoint.server_name, time.time())
        if problem:
            log.warning("the API relay refuses kube-apiserver's certificate, which %s", problem)
        return problem is None

    def _resolve(self) -> None:
        """Blocks, so after the start it runs in a thread."""
        try:
            found = socket.getaddrinfo(self._endpoint.host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            log.warning("the API relay cannot resolve %s: %s", self._endpoint.host, error)
        else:
            self._addresses = [str(entry[4][0]) for entry in found]
