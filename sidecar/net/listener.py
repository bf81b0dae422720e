"""Listening sockets."""

import logging
import socket
from collections.abc import Callable
from typing import Any, Final

from sidecar.net.event_loop import watch_readable
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError

log: Final = logging.getLogger(__name__)

_BACKLOG: Final = 4096
# Few at a time, so that a burst of handshakes does not hold up the requests in progress.
_ACCEPTS_PER_TURN: Final = 16
_RETRY_SECONDS: Final = 0.1


def bind(address: str, port: int, flag: str) -> socket.socket:
    """A listening socket. As in Go, the unspecified address of either family stands for both."""
    everywhere = address in ("0.0.0.0", "::")
    dualstack = everywhere and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dualstack or (":" in address and not everywhere) else socket.AF_INET
    try:
        sock = socket.create_server(
            ("" if everywhere else address, port), family=family, backlog=_BACKLOG, dualstack_ipv6=dualstack
        )
    except OSError as error:
        raise ConfigError(f"{flag}: cannot listen on port {port}: {error.strerror}") from None
    sock.setblocking(False)
    return sock


class Listener:
    """Accepts connections on a listening socket, and passes each socket and its address to `accepted`."""

    def __init__(
        self, reactor: Reactor, sock: socket.socket, accepted: Callable[[socket.socket, Any], object]
    ) -> None:
        self._reactor = reactor
        self._socket = sock
        self._accepted = accepted
        self._reader = watch_readable(reactor, sock.fileno(), self._accept)

    def close(self) -> None:
        self._reactor.removeReader(self._reader)
        self._socket.close()

    def _accept(self) -> None:
        try:
            for _ in range(_ACCEPTS_PER_TURN):
                sock, address = self._socket.accept()
                self._accepted(sock, address)
        except BlockingIOError:
            pass
        except OSError as error:
            log.warning("cannot accept a connection: %s", error.strerror)
            self._reactor.removeReader(self._reader)
            self._reactor.callLater(_RETRY_SECONDS, self._listen_again)

    def _listen_again(self) -> None:
        if self._socket.fileno() >= 0:
            self._reactor.addReader(self._reader)
