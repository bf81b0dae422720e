"""HTTP/1.1 toward a caller: one connection that serves its requests one after another."""

from typing import Final

from sidecar.http.refusals import HEAD_TOO_SLOW
from sidecar.http.requests import DIRECT_LIMIT, FRONT_PROXY_LIMIT, Request, RequestReader
from sidecar.http.responses import LAST_CHUNK, ResponseHead, chunk
from sidecar.net.event_loop import NEVER
from sidecar.net.tls_connection import STREAM_BYTES, ConnectionHandler, TlsConnection
from sidecar.net.tls_socket import RECORD_BYTES
from sidecar.proxy.admission import IDLE_SECONDS, Peer
from sidecar.proxy.exchange import Exchange, OpenExchanges, Prepare
from sidecar.proxy.interfaces import CallerSide, Input, Slot

HEAD_SECONDS: Final = 32

_NO_REQUEST: Final = Request(b"", b"", [], [])


class Http1Front(ConnectionHandler, CallerSide):
    """A caller's connection, which is also the CallerSide of the request that it is serving."""

    def __init__(
        self, connection: TlsConnection, peer: Peer, prepare: Prepare, exchanges: OpenExchanges
    ) -> None:
        self.blocked = False
        self.gone = False
        self.has_window = False
        self._connection = connection
        self._peer = peer
        self._prepare = prepare
        self._exchanges = exchanges
        self._reader = RequestReader()
        self._exchange: Exchange | None = None
        self._request = _NO_REQUEST
        self._code = 0  # of the response, once its head is sent
        self._chunked = False
        self._keep_alive = False
        connection.deadline = connection.loop.now + IDLE_SECONDS

    # As the connection's handler.

    def on_data(self, data: bytes) -> None:
        reader, connection = self._reader, self._connection
        reader.limit = FRONT_PROXY_LIMIT if self._peer.is_trusted() else DIRECT_LIMIT
        reader.feed(data)
        if self._exchange is not None:
            self._exchange.handle(Input.CALLER_SENT)
            self._regulate_reading()
        elif reader.requests:
            self._serve_next()
        else:
            connection.deadline = min(connection.deadline, connection.loop.now + HEAD_SECONDS)
        self._peer.hold(reader.held_bytes())

    def on_flow_change(self) -> None:
        self.blocked = self._connection.blocked
        if self._exchange is not None:
            self._exchange.handle(Input.CALLER_FLOW)
        else:
            self._serve_next()

    def on_deadline(self) -> bool:
        if not self._reader.pending or self._connection.has_output():
            return False
        self._reader.fail(HEAD_TOO_SLOW)
        self._serve_next()
        return True

    def on_close(self, fault: str) -> None:
        self.gone, self.blocked = True, False
        self._peer.on_close()
        self._reader.close()
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            exchange.handle(Input.CALLER_LEFT)

    # As a CallerSide.

    def read_body(self) -> bytes:
        if self._code == 101:
            body, self._reader.unparsed = self._reader.unparsed, b""
        else:
            body = self._request.take_body()
        self._regulate_reading()
        return body

    def send_interim(self, head: ResponseHead) -> None:
        if self._request.version == "1.1":
            self._connection.write(head.head())

    def send(self, head: ResponseHead | None, body: bytes, last: bool) -> None:
        start = b"" if head is None else self._encode_head(head)
        if self._request.method == b"HEAD" and self._code != 101:
            body = b""
        elif self._chunked:
            body = chunk(body) + LAST_CHUNK if last else chunk(body)
        self._connection.write(start + body if start else body)
        if last:
            self._end_request()
        elif head is not None:
            self._regulate_reading()

    def widen(self, size: int) -> None:
        """TCP's own window does that."""

    def release_when_sent(self, slot: Slot) -> None:
        slot.release()  # the connection is charged for what it has not sent

    def abort(self) -> None:
        self._connection.abort("the response broke off")

    def _encode_head(self, head: ResponseHead) -> bytes:
        request = self._request
        persistent = request.version == "1.1"
        # After a refused upgrade or an unread body there is no telling where the next request starts.
        in_step = request.complete and not request.upgrade and request.fault is None
        self._code = head.code
        self._chunked = head.streamed and persistent
        self._keep_alive = persistent and in_step and request.keep_alive and not self._exchanges.draining
        return head.head(self._chunked, self._keep_alive)

    def _end_request(self) -> None:
        connection = self._connection
        self._exchange, self._request, self._code = None, _NO_REQUEST, 0
        connection.deadline = connection.loop.now + IDLE_SECONDS
        if not self._keep_alive:
            connection.close()
        elif self._reader.requests:
            # Not at once, or a pipeline of requests that we answer ourselves would hold the loop.
            connection.call_back_next_turn()
        else:
            self._regulate_reading()
            self._peer.hold(self._reader.held_bytes())

    def _serve_next(self) -> None:
        connection = self._connection
        if self._reader.requests and not (connection.blocked or connection.closing):
            if connection.has_output():  # the last response must be out before the next begins
                connection.call_back_next_turn()
            else:
                self._request = self._reader.requests.pop(0)
                self._exchange = exchange = Exchange(self._exchanges, self, self._request)
                connection.deadline = NEVER
                exchange.start(self._prepare)
        self._regulate_reading()

    def _regulate_reading(self) -> None:
        """Reads on unless input is waiting to be taken. Reading is also how a hang-up is noticed."""
        reader, request = self._reader, self._request
        if reader.unparsed and self._code not in (0, 101) and request.upgrade:
            reader.unparsed = b""  # it was meant for a tunnel that the server refused
        if reader.requests or request.pieces or reader.unparsed:
            self._connection.pause()
        else:
            self._connection.resume()
            streaming = self._code == 101 or not (request.complete or request is _NO_REQUEST)
            # A batch could also be thousands of pipelined requests, so it is for trusted callers only.
            in_batches = streaming and not self._connection.low_priority
            self._connection.read_bytes = STREAM_BYTES if in_batches else RECORD_BYTES
