"""A TLS connection in the event loop: its handshake, its output queue, its back-pressure and its end.

Twisted's own TLS transport is not used, because it passes every byte through two more buffers.
"""

import socket
from selectors import EVENT_READ, EVENT_WRITE
from typing import Final

from OpenSSL import SSL

from sidecar.net.event_loop import Connection, EventLoop
from sidecar.net.tls_socket import BATCH_BYTES, RECORD_BYTES, TlsSocket
from sidecar.support.ledger import Charge

HANDSHAKE_SECONDS: Final = 10
CLOSE_SECONDS: Final = 60
LINGER_SECONDS: Final = 2
STREAM_BYTES: Final = 64 * 1024  # the `read_bytes` of a long body or a watch
CONNECTION_BYTES: Final = 36 * 1024  # what an idle connection takes, with its handler


class ConnectionHandler:
    """The protocol on a connection. No hook is ever called from within `write`, `pause` or `resume`."""

    def on_handshake_input(self) -> None:
        """More of an unfinished handshake has arrived."""

    def on_handshake(self) -> None:
        """The handshake is done. Its deadline is still set, and must be replaced."""

    def on_data(self, data: bytes) -> None:
        """Bytes have arrived."""

    def take_output(self) -> bytes:
        """Called before each flush, even while `blocked`, for a protocol that queues its output itself."""
        return b""

    def on_flow_change(self) -> None:
        """`blocked` may have changed."""

    def on_deadline(self) -> bool:
        """Whether the handler has dealt with the connection's deadline. If not, it is aborted."""
        return False

    def has_output(self) -> bool:
        """Whether it has output of its own that `take_output` has not given up yet."""
        return False

    def on_drain(self) -> None:
        """The pod is ending."""

    def on_close(self, fault: str) -> None:
        """Called once, however the connection ends. `fault` is "" if the peer just closed its side."""


_NO_HANDLER: Final = ConnectionHandler()


class TlsConnection(Connection):
    """Set `handler` right after making one. A client's may be written to before its handshake."""

    def __init__(
        self, loop: EventLoop, sock: socket.socket, context: SSL.Context, *, is_client: bool
    ) -> None:
        self.loop = loop
        self.handler = _NO_HANDLER
        self.tls = TlsSocket(sock, context, is_client=is_client)
        self.deadline = loop.now + HANDSHAKE_SECONDS
        self.is_client = is_client
        self.low_priority = False
        self.bytes_received = 0
        self.established = False
        self.blocked = is_client  # output has to wait
        self.closing = False
        self.read_bytes = RECORD_BYTES  # in one turn; at most BATCH_BYTES
        self.closed = False
        self._paused = False
        self._flush_is_due = False
        self._call_back = False
        self._input = b""
        self._output: list[bytes] = []
        self._sent_of_first = 0
        self._events = 0
        self._charge = Charge(loop.memory, "", CONNECTION_BYTES)
        loop.connections.add(self)
        self._watch(EVENT_WRITE if is_client else EVENT_READ)

    # For the handler.

    def write(self, data: bytes) -> None:
        if data and not self.closing:
            self._output.append(data)
            if not self.blocked:
                self.flush_soon()

    def flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.loop.flush_soon(self)

    def pause(self) -> None:
        if not (self._paused or self.closing):
            self._paused = True
            self._watch(self._events & ~EVENT_READ)

    def resume(self) -> None:
        if self._paused and not self.closing:
            self._paused = False
            self._watch(self._events | EVENT_READ)

    def call_back_next_turn(self) -> None:
        """Asks for `on_flow_change` once the other connections have had their turn."""
        if not self.closing:
            self._call_back = True
            self._watch(self._events | EVENT_WRITE)

    def set_low_priority(self, low: bool) -> None:
        """A connection of low priority gets only the time that the others leave."""
        self.low_priority = low
        self.tls.limit_notices(low)

    def close(self) -> None:
        """Ends the connection once its output has gone. Nothing more is received."""
        if not self.established:
            self.abort("closed")
        elif not self.closing:
            self.resume()
            self.closing = True
            self.deadline = self.loop.now + CLOSE_SECONDS
            self.flush_soon()

    def abort(self, fault: str) -> None:
        """Ends the connection now, with whatever part of its output the kernel takes at once."""
        if self.closed:
            return
        if self.established:
            self._send()
        self._watch(0)
        self.tls.socket.close()
        self.closed = self.closing = True
        self.blocked = False
        self._output.clear()
        self._charge.release()
        self.loop.connections.remove(self)
        handler, self.handler = self.handler, _NO_HANDLER
        handler.on_close(fault)

    # For the loop.

    def has_output(self) -> bool:
        return bool(self._output or self.tls.unsent) or self._flush_is_due or self.handler.has_output()

    def drain(self) -> None:
        self.handler.on_drain()

    def read(self) -> None:
        """Whatever is left in the socket brings on another turn."""
        if not (self.closing or self._paused):
            self._input = self.tls.receive(self.read_bytes)
            self.bytes_received += len(self._input)

    def handle_input(self) -> None:
        data, self._input = self._input, b""
        if self.closing:
            self._discard_input()
            return
        if not self.established:
            self._follow_handshake()
            if not self.established:
                self.handler.on_handshake_input()
        if data and not self.closing:
            self.handler.on_data(data)
        if self.tls.fault is not None:
            self.abort(self.tls.fault if self.established else self.tls.fault or "connection closed")

    def flush(self) -> None:
        self._flush_is_due = False
        if self.closed:
            return
        if not self.established:
            self._send_handshake()
            return
        if not self.closing and (data := self.handler.take_output()):
            self._output.append(data)
        blocked = not self._send()
        if (blocked or self.blocked) and not self.closed:
            self._charge.resize(CONNECTION_BYTES + len(self.tls.unsent) + sum(map(len, self._output)))
        if self.tls.fault is not None:
            self.abort(self.tls.fault or "connection closed")
        elif (blocked != self.blocked or self._call_back) and not self.closed:
            self.blocked, self._call_back = blocked, False
            self._watch(self._events | EVENT_WRITE if blocked else self._events & ~EVENT_WRITE)
            if not self.closing:
                self.handler.on_flow_change()
        if self.closing and not (blocked or self._output or self.closed):
            # Closing on unread input would reset the connection, which can cost the peer our last answer.
            self.deadline = self.loop.now + LINGER_SECONDS
            self.tls.end_output()

    def deadline_passed(self) -> None:
        if self.closing or not (self.established and self.handler.on_deadline()):
            self.abort("timed out")

    def _send(self) -> bool:
        """Whether all the output has gone."""
        tls, output = self.tls, self._output
        tls.send_unsent()
        while output and not tls.unsent and tls.fault is None:
            self._sent_of_first = tls.send(output[0], self._sent_of_first)
            if self._sent_of_first == len(output[0]):
                self._sent_of_first = 0
                output.pop(0)
        return not (output or tls.unsent)

    def _send_handshake(self) -> None:
        """The socket has become writable: it has connected, or there is room for the rest of a message."""
        if self.tls.unsent:
            self.tls.send_unsent()
        else:
            self.tls.begin_handshake()
        if self.tls.fault is not None:
            self.abort(self.tls.fault)
        else:
            self._follow_handshake()

    def _follow_handshake(self) -> None:
        self.established = self.tls.established
        if self.established:
            self.blocked = self.blocked or bool(self.tls.unsent)
        wants_to_write = self.blocked if self.established else bool(self.tls.unsent)
        self._watch(EVENT_READ | EVENT_WRITE if wants_to_write else EVENT_READ)
        if self.established:
            self.handler.on_handshake()

    def _discard_input(self) -> None:
        try:
            ended = not (self.closed or self.tls.socket.recv(BATCH_BYTES))
        except BlockingIOError:
            ended = False
        except (ConnectionError, TimeoutError):
            ended = True
        if ended:
            self.abort("")

    def _watch(self, events: int) -> None:
        if events != self._events:
            self.loop.watch(self, self.tls.socket.fileno(), self._events, events)
            self._events = events
