"""HTTP/2 toward the server, for watches: thousands share a few connections in place of one each."""

from typing import Final

from sidecar.http.http2 import (
    Http2Error,
    Http2Limits,
    Http2Listener,
    Http2Session,
    read_response,
    request_fields,
)
from sidecar.http.refusals import UNREACHABLE, Refusal
from sidecar.http.requests import FRONT_PROXY_LIMIT
from sidecar.http.responses import ResponseHead
from sidecar.net.tls_connection import STREAM_BYTES, ConnectionHandler, TlsConnection
from sidecar.proxy.http1_upstream import IDLE_SECONDS, Http1Pool, report_lost_response, report_unreachable
from sidecar.proxy.interfaces import Input, InputHandler, PreparedRequest, ServerSide, Upstream

# A window cannot be taken back, so each watch is charged for its own from the start, and it has to be small.
WATCH_WINDOW: Final = 4096

_LIMITS: Final = Http2Limits(streams=0, head=FRONT_PROXY_LIMIT, resets=(100_000, 10_000), window=WATCH_WINDOW)


class Http2Pool(Upstream):
    """Carries reads that have no body. Any that fails before its answer is tried again over HTTP/1.1."""

    def __init__(self, http1: Http1Pool) -> None:
        self.supported = True  # until a handshake shows otherwise
        self.servers: list[Http2Server] = []
        self._http1 = http1

    def open(self, handler: InputHandler, request: PreparedRequest, retry: bool) -> ServerSide | Refusal:
        if retry or not self.supported:
            return self._http1.open(handler, request, retry)
        server = next((each for each in self.servers if each.has_room()), None)
        if server is None:
            if (connection := self._http1.dial()) is None:
                return UNREACHABLE
            server = Http2Server(self, connection)
        return server.open_stream(handler, request.head)


class Http2Server(ConnectionHandler, Http2Listener):
    """One connection to the server."""

    def __init__(self, pool: Http2Pool, connection: TlsConnection) -> None:
        self.connection = connection
        self.session = Http2Session(_LIMITS, is_client=True)
        self._pool = pool
        self._streams: dict[int, Http2ServerStream] = {}
        self._with_input: dict[Http2ServerStream, None] = {}
        self.to_acknowledge: dict[Http2ServerStream, None] = {}
        connection.handler, connection.read_bytes = self, STREAM_BYTES
        connection.tls.keep_record_buffers()
        connection.tls.session.set_alpn_protos([b"h2", b"http/1.1"])
        pool.servers.append(self)

    def has_room(self) -> bool:
        usable = not (self.session.going_away or self.connection.closing)
        return usable and len(self._streams) < self.session.max_streams

    def open_stream(self, handler: InputHandler, head: bytes) -> "Http2ServerStream":
        stream_id = self.session.open_stream(request_fields(head))
        stream = self._streams[stream_id] = Http2ServerStream(self, stream_id, handler)
        if self.connection.established:
            self.connection.flush_soon()
        return stream

    # As the connection's handler.

    def on_handshake(self) -> None:
        self.connection.deadline = self.connection.loop.now + IDLE_SECONDS
        if self.connection.tls.session.get_alpn_proto_negotiated() != b"h2":
            self._pool.supported = False
            self.connection.abort("it does not speak HTTP/2")

    def on_data(self, data: bytes) -> None:
        try:
            self.session.receive(data, self)
        except Http2Error as error:
            self.connection.abort(str(error))
            return
        streams, self._with_input = self._with_input, {}
        for stream in streams:
            stream.report(Input.SERVER_SENT)
        self.connection.flush_soon()

    def take_output(self) -> bytes:
        """The callers have been flushed by now, so a stream whose data they did not take is paused."""
        streams, self.to_acknowledge = self.to_acknowledge, {}
        for stream in streams:
            stream.acknowledge()
        return self.session.take_output(self)

    def on_deadline(self) -> bool:
        self.connection.deadline = self.connection.loop.now + IDLE_SECONDS
        return bool(self._streams)

    def on_close(self, fault: str) -> None:
        self._pool.servers.remove(self)
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            if self.connection.established:
                stream.on_closed(fault)
            else:
                report_unreachable(fault)
                stream.report(Input.SERVER_UNREACHABLE)

    # As the session's listener.

    def on_headers(self, stream_id: int, fields: tuple[tuple[bytes, bytes], ...], last: bool) -> None:
        if (stream := self._streams.get(stream_id)) is not None:
            stream.response, stream.response_complete = read_response(fields), last
            self._with_input[stream] = None

    def on_body(self, stream_id: int, data: bytes, last: bool) -> None:
        if (stream := self._streams.get(stream_id)) is not None:
            stream.pieces.append(data)
            stream.response_complete = last
            self._with_input[stream] = None
        elif data:
            self.session.acknowledge(stream_id, len(data))

    def on_stream_closed(self, stream_id: int) -> None:
        if (stream := self._streams.pop(stream_id, None)) is not None:
            stream.on_closed("the stream was reset")

    def on_window(self, stream_id: int) -> None:
        """Nothing here has a body to send."""

    def on_session_closed(self) -> None:
        self.connection.abort("")


class Http2ServerStream(ServerSide):
    """The ServerSide of one request. It holds the server back by not acknowledging what it has received."""

    def __init__(self, server: Http2Server, stream_id: int, handler: InputHandler) -> None:
        self.blocked = False
        self.response: ResponseHead | None = None
        self.response_complete = False
        self.pieces: list[bytes] = []
        self._server = server
        self._id = stream_id
        self._handler: InputHandler | None = handler
        self._paused = False
        self._unacknowledged = 0

    def report(self, input: Input) -> None:
        if self._handler is not None:
            self._handler.handle(input)
        else:
            self.read_body()

    def acknowledge(self) -> None:
        if self._unacknowledged and not self._paused:
            self._server.session.acknowledge(self._id, self._unacknowledged)
            self._unacknowledged = 0

    def on_closed(self, fault: str) -> None:
        if self.response is None:
            self.report(Input.SERVER_RETRY)
            self._handler = None
            return
        self.report(Input.SERVER_SENT)
        if self._handler is not None:
            report_lost_response(fault)
            self.report(Input.SERVER_LOST)

    # As a ServerSide.

    def send_body(self, body: bytes, last: bool) -> None:
        """The request has no body, and went with its head."""

    def read_interim(self) -> list[ResponseHead]:
        return []

    def read_body(self) -> bytes:
        body = b"".join(self.pieces)
        self.pieces.clear()
        self._unacknowledged += len(body)
        self._server.to_acknowledge[self] = None
        return body

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        if self._unacknowledged and not paused:
            self._server.to_acknowledge[self] = None
            self._server.connection.flush_soon()

    def widen(self, size: int) -> None:
        self._server.session.widen(self._id, size)

    def release(self) -> None:
        self._handler, self._paused = None, False
        self.read_body()
        if not self.response_complete:
            self._server.session.reset(self._id, failed=False)
            self._server.connection.flush_soon()
