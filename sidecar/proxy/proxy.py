"""The proxy as a whole: it accepts callers on the public port, and shuts down in order."""

import logging
import socket
from functools import partial
from typing import Any, Final

from sidecar.authn.setup import Authentication
from sidecar.config.memory import MemoryAccounts
from sidecar.net.event_loop import EventLoop
from sidecar.net.listener import Listener
from sidecar.net.tls_connection import TlsConnection
from sidecar.proxy.admission import Admission, RemotePeer
from sidecar.proxy.exchange import OpenExchanges
from sidecar.proxy.front import Handshake
from sidecar.proxy.interfaces import Input
from sidecar.proxy.prepare import Preparer, Upstreams
from sidecar.recording.recorder import Recorder
from sidecar.support.threads import sleep

log: Final = logging.getLogger(__name__)

_POLL_SECONDS: Final = 0.02


class Proxy:
    def __init__(
        self,
        loop: EventLoop,
        exchanges: OpenExchanges,
        sock: socket.socket,
        authentication: Authentication,
        recorder: Recorder,
        server_address: tuple[str, int],
        memory: MemoryAccounts,
    ) -> None:
        self._loop = loop
        self._authentication = authentication
        self._recorder = recorder
        self._exchanges = exchanges
        self._admission = Admission(memory)
        upstreams = Upstreams(loop, server_address, authentication)
        self._preparer = Preparer(authentication, recorder, upstreams, self._admission, loop.reactor)
        self._listener = Listener(loop.reactor, sock, self._accept)

    def drain(self) -> None:
        """Ends the watches, which would keep the server from stopping, and goes on serving the rest."""
        log.info("draining: ending watches")
        self._exchanges.announce(Input.DRAIN)
        for connection in self._loop.connections:
            connection.drain()

    async def close(self, timeout: float) -> None:
        """Gives requests the first half of the time, their events a quarter, and the backends the rest."""
        clock = self._loop.reactor
        started = clock.seconds()
        log.info("shutting down with %d requests in progress", len(self._exchanges))
        self._listener.close()
        self.drain()
        await self._wait_for_requests(started + timeout / 2)
        self._exchanges.announce(Input.CUT_OFF)
        await self._wait_for_requests(started + timeout * 3 / 4)
        self._recorder.decoder.close()  # events that still wait for a slow body go without it
        await self._wait_for_requests(started + timeout * 7 / 8)
        for connection in list(self._loop.connections):
            connection.abort("shutting down")
        await self._recorder.backends.close(started + timeout - clock.seconds())

    def _accept(self, sock: socket.socket, address: Any) -> None:
        connection = TlsConnection(self._loop, sock, self._authentication.serving.current, is_client=False)
        peer = RemotePeer(connection, address[0], self._authentication.trust, self._admission)
        connection.handler = Handshake(
            connection, peer, partial(self._preparer.prepare, peer), self._exchanges
        )

    async def _wait_for_requests(self, deadline: float) -> None:
        clock = self._loop.reactor
        while True:
            self._exchanges.announce(Input.SHUTDOWN)
            busy = len(self._exchanges) or self._recorder.decoder.is_busy()
            busy = busy or any(each.has_output() for each in self._loop.connections)
            if not busy or clock.seconds() >= deadline:
                return
            await sleep(clock, _POLL_SECONDS)
