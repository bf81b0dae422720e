"""Whether the sidecar can reach its server. The pod's readiness depends on it, so a bad rollout stops."""

import contextlib
import socket
import time
from collections.abc import Callable
from functools import partial

from OpenSSL import SSL

from sidecar.support.threads import ThreadedClock, in_thread

# A probe waits this long for a server that is starting, since each one that fails is a Warning event.
WAIT_SECONDS = 5.0
_FRESH_SECONDS = 5  # for which a success answers further probes
_RETRY_SECONDS = 0.2


class ServerProbe:
    """Shakes hands as for a request, but sends none: not every server has a path that anyone may get."""

    def __init__(
        self, reactor: ThreadedClock, address: tuple[str, int], context: Callable[[], SSL.Context]
    ) -> None:
        self._reactor, self._address, self._context = reactor, address, context
        self._good_until = 0.0
        self._waiting: list[Callable[[str | None], None]] = []

    def ask(self, answer: Callable[[str | None], None]) -> None:
        """Answers with the problem, or None. Anyone may ask, so all who wait share one attempt."""
        if self._reactor.seconds() < self._good_until:
            answer(None)
            return
        self._waiting.append(answer)
        if len(self._waiting) == 1:
            attempt = in_thread(self._reactor, partial(_wait_for_server, self._address, self._context()))
            attempt.addErrback(lambda failure: failure.getErrorMessage()).addCallback(self._finish)

    def _finish(self, problem: str | None) -> None:
        self._good_until = 0.0 if problem else self._reactor.seconds() + _FRESH_SECONDS
        waiting, self._waiting = self._waiting, []
        for answer in waiting:
            answer(problem)


def _wait_for_server(address: tuple[str, int], context: SSL.Context) -> str | None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            _shake_hands(address, context)
        except (OSError, SSL.Error) as error:
            if time.monotonic() >= deadline:
                return f"cannot reach the server on port {address[1]}: {error}"
            time.sleep(_RETRY_SECONDS)
        else:
            return None


def _shake_hands(address: tuple[str, int], context: SSL.Context) -> None:
    with socket.create_connection(address, timeout=3) as sock:
        connection = SSL.Connection(context, sock)
        connection.set_connect_state()
        while True:
            try:
                connection.do_handshake()
                break
            except SSL.WantReadError:
                sock.recv(1, socket.MSG_PEEK)  # waits, within the socket's timeout
        # Closing with unread data would reset the connection, and the server would log that.
        with contextlib.suppress(OSError, SSL.Error):
            connection.shutdown()
            sock.shutdown(socket.SHUT_WR)
            while sock.recv(4096):
                pass
