"""HTTP/2 toward a caller: one connection that serves many requests at once, each on a stream."""

from typing import Final

from sidecar.http.http2 import (
    Http2Error,
    Http2Limits,
    Http2Listener,
    Http2Session,
    LongHeaderFilter,
    read_request,
    response_fields,
)
from sidecar.http.refusals import HEAD_TOO_LARGE
from sidecar.http.requests import DIRECT_LIMIT, FRONT_PROXY_LIMIT, Request
from sidecar.http.responses import ResponseHead
from sidecar.net.event_loop import NEVER
from sidecar.net.tls_connection import ConnectionHandler, TlsConnection
from sidecar.net.tls_socket import BATCH_BYTES
from sidecar.proxy.admission import IDLE_SECONDS, Peer
from sidecar.proxy.exchange import STALL_SECONDS, Exchange, OpenExchanges, Prepare
from sidecar.proxy.interfaces import CallerSide, Input, Slot

# The aggregator resets a stream whenever a user hangs up, and thousands of informers can do so together.
FRONT_PROXY_LIMITS: Final = Http2Limits(streams=1000, head=FRONT_PROXY_LIMIT, resets=(100_000, 10_000))
DIRECT_LIMITS: Final = Http2Limits(streams=100, head=DIRECT_LIMIT, resets=(1000, 100))
ANONYMOUS_LIMITS: Final = Http2Limits(streams=4, head=DIRECT_LIMIT, resets=(100, 10))

_CHECK_SECONDS: Final = 5
_OUTPUT_BYTES: Final = 2 * BATCH_BYTES  # at a time; the rest stays with its streams, which are charged for it
_REFUSED_STREAM_BYTES: Final = 2048


class Http2Front(ConnectionHandler, Http2Listener):
    """A caller's connection. Its limits are those of the trust that the caller had when it connected."""

    def __init__(
        self, connection: TlsConnection, peer: Peer, prepare: Prepare, exchanges: OpenExchanges
    ) -> None:
        self.connection = connection
        self.exchanges = exchanges
        self._peer = peer
        self._prepare = prepare
        self._trusted = peer.is_trusted()
        self._anonymous = peer.is_anonymous()
        limits = (
            FRONT_PROXY_LIMITS if self._trusted else ANONYMOUS_LIMITS if self._anonymous else DIRECT_LIMITS
        )
        self.session = Http2Session(limits, is_client=False)
        self._long_headers = LongHeaderFilter(limits.continuations)
        self._streams: dict[int, Http2CallerStream] = {}
        self._with_input: dict[Http2CallerStream, None] = {}
        self.flow_unknown: dict[Http2CallerStream, None] = {}  # may have become blocked, or free again
        self._blocked: dict[Http2CallerStream, None] = {}
        self._holds_too_much = False
        self._active_at = connection.loop.now
        connection.deadline = connection.loop.now + _CHECK_SECONDS
        if self._trusted:  # such connections are few and busy
            connection.read_bytes = BATCH_BYTES
            connection.tls.keep_record_buffers()
        connection.flush_soon()

    # As the connection's handler.

    def on_data(self, data: bytes) -> None:
        if self._holds_too_much:
            self._reset_refused()
        try:
            self.session.receive(self._long_headers.filter(data), self)
        except Http2Error as error:
            self.connection.abort(str(error))
            return
        # Only now, so that a head and the body behind it reach the server in one write.
        streams, self._with_input = self._with_input, {}
        for stream in streams:
            stream.handle_input(self._prepare)
        if streams and (self.exchanges.draining or self._peer.is_trusted() != self._trusted):
            self.session.announce_shutdown()
        self.connection.flush_soon()
        self._count_held()

    def _count_held(self) -> None:
        """An unfinished head, and the streams that were refused and so have no charge of their own."""
        refused = max(len(self._streams) - self._peer.requests, 0)
        self._holds_too_much = not self._peer.hold(
            self._long_headers.held_bytes() + refused * _REFUSED_STREAM_BYTES
        )

    def _reset_refused(self) -> None:
        """These were answered in an earlier turn, but their callers have left them open."""
        for stream in [each for each in self._streams.values() if each.is_refused()]:
            stream.abort()

    def take_output(self) -> bytes:
        """While the socket is full, bodies stay in the session's queues, which blocks their streams."""
        if self._anonymous and not self._peer.is_anonymous():  # it has shown a token
            self._anonymous = False
            self.session.allow_streams(DIRECT_LIMITS.streams)
        output = b"" if self.connection.blocked else self.session.take_output(self, _OUTPUT_BYTES)
        if self.flow_unknown:
            self._update_flow()
        if len(output) == _OUTPUT_BYTES:
            self.on_window(0)
            self.connection.flush_soon()
        return output

    def has_output(self) -> bool:
        return self.session.queued_bytes(None) > 0

    def on_flow_change(self) -> None:
        if not self.connection.blocked:
            self.on_window(0)
            self.connection.flush_soon()

    def on_deadline(self) -> bool:
        """Ends streams whose callers never take the end of their responses, and a connection that is idle."""
        now = self.connection.loop.now
        for stream in self._streams.values():
            if stream.finished_at + STALL_SECONDS <= now:
                self.session.reset(stream.id, failed=True)
            elif stream.finished_at == NEVER:
                self._active_at = now
        if self._active_at + IDLE_SECONDS <= now:
            self.session.end()
        self.connection.flush_soon()
        self.connection.deadline = now + _CHECK_SECONDS
        self._count_held()
        return self._active_at + IDLE_SECONDS + STALL_SECONDS > now

    def on_drain(self) -> None:
        self.session.announce_shutdown()
        self.connection.flush_soon()

    def on_close(self, fault: str) -> None:
        self._peer.on_close()
        for stream_id in list(self._streams):
            self.on_stream_closed(stream_id)

    # As the session's listener.

    def on_headers(self, stream_id: int, fields: tuple[tuple[bytes, bytes], ...], last: bool) -> None:
        request, length = read_request(fields, not last)
        if self._long_headers.shortened_streams and stream_id in self._long_headers.shortened_streams:
            self._long_headers.shortened_streams.remove(stream_id)
            request.fault = HEAD_TOO_LARGE
        stream = self._streams[stream_id] = Http2CallerStream(self, stream_id, request, length)
        self._with_input[stream] = None
        self._active_at = self.connection.loop.now

    def on_body(self, stream_id: int, data: bytes, last: bool) -> None:
        stream = self._streams.get(stream_id)
        if stream is not None:
            stream.add_body(data, last)
            self._with_input[stream] = None
        elif data:
            self.session.acknowledge(stream_id, len(data))

    def on_stream_closed(self, stream_id: int) -> None:
        self._long_headers.shortened_streams.discard(stream_id)
        stream = self._streams.pop(stream_id, None)
        if stream is not None:
            self._blocked.pop(stream, None)
            stream.on_closed()

    def on_window(self, stream_id: int) -> None:
        if stream_id == 0:
            self.flow_unknown.update(self._blocked)
        elif (stream := self._streams.get(stream_id)) is not None and stream.blocked:
            self.flow_unknown[stream] = None

    def on_session_closed(self) -> None:
        self.connection.close()

    def _update_flow(self) -> None:
        """A stream is blocked while any of its body is still queued after a flush."""
        streams, self.flow_unknown = self.flow_unknown, {}
        for stream in streams:
            if not stream.gone:
                blocked = self.session.queued_bytes(stream.id) > 0
                if blocked:
                    self._blocked[stream] = None
                else:
                    self._blocked.pop(stream, None)
                stream.set_blocked(blocked)


class Http2CallerStream(CallerSide):
    """The CallerSide of one request."""

    def __init__(self, front: Http2Front, stream_id: int, request: Request, length: int) -> None:
        self.id = stream_id
        self.blocked = False
        self.gone = False
        self.has_window = True
        self.finished_at = NEVER  # when the last of the response was queued
        self._front = front
        self._request = request
        self._body_left = length  # negative if it is unknown
        self._exchange: Exchange | None = None
        self._slot: Slot | None = None

    # For the front.

    def add_body(self, data: bytes, last: bool) -> None:
        if data:
            self._request.add_body(data)
            self._body_left -= len(data)
        # The server acts once it has Content-Length bytes, whether or not the caller ends the stream.
        if last or self._body_left == 0:
            self._request.complete = True

    def handle_input(self, prepare: Prepare) -> None:
        if self.gone or self.finished_at != NEVER:
            self.read_body()
        elif self._exchange is not None:
            self._exchange.handle(Input.CALLER_SENT)
        else:
            self._exchange = exchange = Exchange(self._front.exchanges, self, self._request)
            exchange.start(prepare)

    def is_refused(self) -> bool:
        return self.finished_at != NEVER and self._slot is None

    def set_blocked(self, blocked: bool) -> None:
        if blocked != self.blocked:
            self.blocked = blocked
            if self._exchange is not None:
                self._exchange.handle(Input.CALLER_FLOW)

    def on_closed(self) -> None:
        self.gone, self.blocked = True, False
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            exchange.handle(Input.CALLER_LEFT)
        if self._request.pieces:
            self.read_body()
        slot, self._slot = self._slot, None
        if slot is not None:
            slot.release()

    # As a CallerSide.

    def read_body(self) -> bytes:
        body = self._request.take_body()
        if body:
            self._front.session.acknowledge(self.id, len(body))
            self._front.connection.flush_soon()
        return body

    def send_interim(self, head: ResponseHead) -> None:
        if not self.gone:
            self._front.session.send_interim(self.id, response_fields(head))
            self._front.connection.flush_soon()

    def send(self, head: ResponseHead | None, body: bytes, last: bool) -> None:
        if self.gone:
            return
        front = self._front
        fields = None if head is None else response_fields(head)
        front.session.send(self.id, fields, b"" if self._request.method == b"HEAD" else body, last)
        front.connection.flush_soon()
        if last:
            self.finished_at, self._exchange = front.connection.loop.now, None
        else:
            front.flow_unknown[self] = None

    def widen(self, size: int) -> None:
        if not self.gone:
            self._front.session.widen(self.id, size)

    def release_when_sent(self, slot: Slot) -> None:
        if self.gone:
            slot.release()
        else:
            self._slot = slot

    def abort(self) -> None:
        if not self.gone:
            self._front.session.reset(self.id, failed=True)
            self._front.connection.flush_soon()
            self._front.on_stream_closed(self.id)
