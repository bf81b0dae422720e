"""HTTP/1.1 toward the server: a pool of connections, each of which carries one request at a time."""

import logging
import socket
from typing import Final

from OpenSSL import SSL

from sidecar.http.refusals import TOO_MANY_REQUESTS, UNREACHABLE, Refusal
from sidecar.http.responses import LAST_CHUNK, ResponseHead, ResponseReader, chunk
from sidecar.net.event_loop import NEVER, EventLoop
from sidecar.net.tls_connection import ConnectionHandler, TlsConnection
from sidecar.net.tls_socket import RECORD_BYTES
from sidecar.proxy.interfaces import Input, InputHandler, PreparedRequest, ServerSide, Upstream

log: Final = logging.getLogger(__name__)

# A Go server closes an idle connection after 90 s, and a write that crossed with that would fail.
IDLE_SECONDS: Final = 60
MAX_IDLE: Final = 512


class Http1Pool(Upstream):
    """Connections to one address with one certificate, or none. They are shared among all callers."""

    def __init__(
        self,
        loop: EventLoop,
        address: tuple[str, int],
        context: SSL.Context,
        limit: int,
        name: str = "the server",
    ) -> None:
        self.name = name  # for the log
        self.idle: dict[Http1Server, None] = {}
        self.size = 0
        self._loop = loop
        self._address = address
        self._context = context
        self._limit = limit

    def open(self, handler: InputHandler, request: PreparedRequest, retry: bool) -> ServerSide | Refusal:
        if self.idle and not retry:
            server, _ = self.idle.popitem()
        elif self.size >= self._limit:
            return TOO_MANY_REQUESTS
        elif (connection := self.dial()) is not None:
            server = Http1Server(self, connection)
        else:
            return UNREACHABLE
        server.begin(handler, request)
        return server

    def dial(self) -> TlsConnection | None:
        """A connection that is on its way. None if there is no socket for it."""
        try:
            sock = socket.socket(socket.AF_INET6 if ":" in self._address[0] else socket.AF_INET)
        except OSError as error:
            report_unreachable(str(error), self.name)
            return None
        connection = TlsConnection(self._loop, sock, self._context, is_client=True)
        sock.connect_ex(self._address)  # a failure shows in the handshake
        return connection


def report_unreachable(fault: str, name: str = "the server") -> None:
    log.warning("cannot reach %s: %s", name, fault)


def report_lost_response(fault: str, name: str = "the server") -> None:
    log.warning("%s's response broke off: %s", name, fault or "connection closed")


class Http1Server(ConnectionHandler, ServerSide):
    """A connection to the server, which is also the ServerSide of the request that it is carrying."""

    def __init__(self, pool: Http1Pool, connection: TlsConnection) -> None:
        self.blocked = True
        self.response: ResponseHead | None = None
        self.response_complete = False
        self._pool = pool
        self._connection = connection
        self._reader = ResponseReader()
        self._handler: InputHandler | None = None
        self._unsent_head = b""
        self._body_follows = False
        self._chunked = False
        self._upgrade = False
        self._request_sent = False
        self._reused = False
        self._may_retry = False
        self._tunnel = False
        connection.handler = self
        pool.size += 1

    def begin(self, handler: InputHandler, request: PreparedRequest) -> None:
        self._handler, self.response, self.response_complete = handler, None, False
        self._unsent_head, self._body_follows = request.head, request.body_follows
        self._chunked, self._upgrade, self._request_sent = request.chunked, request.upgrade, False
        # The server may be closing an idle connection just as we take it.
        self._may_retry = self._reused and not request.writes
        self._reader.expect(request.head.startswith(b"HEAD "))
        self._connection.read_bytes = RECORD_BYTES
        if self._reused:
            self._connection.deadline = NEVER

    # As a ServerSide.

    def send_body(self, body: bytes, last: bool) -> None:
        if body or not last:
            self._may_retry = False
        if self._body_follows and not (body or last):
            return  # holds the head until the first body bytes arrive, to send both in one write
        if self._chunked:
            body = chunk(body) + LAST_CHUNK if last else chunk(body)
        self._connection.write(self._unsent_head + body if self._unsent_head else body)
        self._unsent_head, self._request_sent = b"", last

    def read_interim(self) -> list[ResponseHead]:
        interim, self._reader.interim = self._reader.interim, []
        return interim

    def read_body(self) -> bytes:
        body = b"".join(self._reader.pieces)
        self._reader.pieces.clear()
        return body

    def set_paused(self, paused: bool) -> None:
        if paused:
            self._connection.pause()
        else:
            self._connection.resume()

    def widen(self, size: int) -> None:
        self._connection.read_bytes = size

    def release(self) -> None:
        """Keeps the connection only if nothing is left over, which would be taken for the next request's."""
        connection, self._handler, self.response = self._connection, None, None
        clean = (
            self._request_sent and self._reader.reusable and not (self._upgrade or connection.has_output())
        )
        if clean and not connection.closing and len(self._pool.idle) < MAX_IDLE:
            self._reused = True
            self._pool.idle[self] = None
            connection.deadline = connection.loop.now + IDLE_SECONDS
            connection.resume()
        elif self._tunnel:
            connection.close()  # the last of what the caller sent may still be on its way
        else:
            connection.abort("not reusable")

    # As the connection's handler.

    def on_handshake(self) -> None:
        self._connection.deadline = NEVER

    def on_data(self, data: bytes) -> None:
        handler, reader = self._handler, self._reader
        if handler is None:
            self._connection.abort("it sent bytes that no request asked for")
            return
        self._may_retry = False
        if self._tunnel:
            reader.pieces.append(data)
        else:
            reader.feed(data)
            if reader.response is not None and reader.response.code == 101:
                self._switch_protocols()
            self.response, self.response_complete = reader.response, reader.complete and not self._tunnel
        if reader.interim:
            handler.handle(Input.SERVER_INTERIM)
        if self.response is not None and self._handler is handler:
            handler.handle(Input.SERVER_SENT)
        if reader.fault:
            self._connection.abort(reader.fault)

    def on_flow_change(self) -> None:
        self.blocked = self._connection.blocked
        if self._handler is not None:
            self._handler.handle(Input.SERVER_FLOW)

    def on_close(self, fault: str) -> None:
        self._pool.size -= 1
        self._pool.idle.pop(self, None)
        self._reader.close()
        handler, self._handler = self._handler, None
        if handler is None:
            return
        if self._may_retry:
            handler.handle(Input.SERVER_RETRY)
        elif not self._connection.established:
            report_unreachable(fault, self._pool.name)
            handler.handle(Input.SERVER_UNREACHABLE)
        elif self._tunnel or (self._reader.ends_with_connection() and not fault):
            self.response_complete = True
            handler.handle(Input.SERVER_SENT)
        else:
            report_lost_response(fault, self._pool.name)
            handler.handle(Input.SERVER_LOST)

    def _switch_protocols(self) -> None:
        reader = self._reader
        if self._upgrade:
            self._tunnel, self._body_follows = True, False
            reader.pieces.append(reader.unparsed)
        else:
            reader.response, reader.fault = None, "an upgrade that nobody asked for"
