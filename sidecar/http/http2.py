"""HTTP/2 without I/O: a session, and its messages in the forms that HTTP/1.1 uses.

This is the only module that knows the binding to nghttp2, which has already refused upper-case and
connection-specific names, and control characters in values. A request then passes the same checks as any
other, and is written for the server by the same code.
"""

import re
from operator import itemgetter
from typing import Any, Final, Protocol

import ngh2

from sidecar.http.refusals import malformed
from sidecar.http.requests import HeadLimit, Request
from sidecar.http.responses import ResponseHead

Fields = list[tuple[bytes, bytes]]

FRAME_BYTES: Final = 16 * 1024  # the largest frame that we accept, which is the protocol's default
DEFAULT_WINDOW: Final = 65_535

# One stream that is not being read must not hold up the others, so only each stream's own window counts.
_CONNECTION_WINDOW: Final = 1 << 30
_FIELD_OVERHEAD: Final = 32  # what RFC 9113 adds to each header's size
# A peer can close a stream or the session at any time, and we learn of it only with the next events.
_ALREADY_CLOSED: Final = (ngh2.StreamProtocolError, ngh2.ConnectionStateError)
# The events that every request has are looked up once.
_DATA_RECEIVED: Final[object] = ngh2.DataReceived
_REQUEST_RECEIVED: Final[object] = ngh2.RequestReceived
_STREAM_CLOSED: Final[object] = ngh2.StreamClosed
_NAME: Final = itemgetter(0)
_is_target: Final = re.compile(rb"/[!-~]*").fullmatch


class Http2Error(Exception):
    """The session is over, because the peer broke the protocol or passed a limit."""


class Http2Limits:
    """What a peer may ask of a session. Resets are limited by a burst and then a rate for each second."""

    def __init__(
        self, streams: int, head: HeadLimit, resets: tuple[int, int], window: int = DEFAULT_WINDOW
    ) -> None:
        self.streams = streams
        self.window = window  # of each stream, at first
        self.head = head
        self.resets = resets
        self.continuations = head.size // FRAME_BYTES + 1


class Http2Listener(Protocol):
    """Is told what the peer has sent."""

    def on_headers(self, stream_id: int, fields: tuple[tuple[bytes, bytes], ...], last: bool) -> None:
        """A request's head, or a final response's. nghttp2 has checked its syntax."""

    def on_body(self, stream_id: int, data: bytes, last: bool) -> None:
        """Part of a body, which must be acknowledged. Trailers are dropped, and only end the body."""

    def on_stream_closed(self, stream_id: int) -> None:
        """Both ends have finished the stream, or one has reset it."""

    def on_window(self, stream_id: int) -> None:
        """More may be sent on a stream or, if it is 0, on any."""

    def on_session_closed(self) -> None:
        """After a GOAWAY, nothing is left to do."""


class Http2Session:
    def __init__(self, limits: Http2Limits, *, is_client: bool) -> None:
        config = ngh2.Configuration(
            auto_window_update=False,
            stream_reset_rate_limit=limits.resets,
            glitch_rate_limit=limits.resets,
            max_continuations=limits.continuations,
            max_send_header_block_length=2 << 20,
            # Past this the session ends, so it is well above the size that is announced to the peer.
            max_inbound_header_list_size=2 * limits.head.size,
            max_inbound_header_count=2 * limits.head.size // _FIELD_OVERHEAD,
        )
        self.max_streams = 100  # that the peer lets us open; Go assumes as many until it is told
        self.going_away = False
        self._session: Any = ngh2.Connection(ngh2.Role.CLIENT if is_client else ngh2.Role.SERVER, config)
        settings = {
            ngh2.Setting.MAX_HEADER_LIST_SIZE: limits.head.size,
            ngh2.Setting.INITIAL_WINDOW_SIZE: limits.window,
        }
        if is_client:
            settings[ngh2.Setting.ENABLE_PUSH] = 0
        else:
            settings[ngh2.Setting.MAX_CONCURRENT_STREAMS] = limits.streams
        self._session.initiate_connection(settings)
        self._session.set_local_window_size(_CONNECTION_WINDOW)

    def receive(self, data: bytes, listener: Http2Listener) -> None:
        """Raises Http2Error."""
        try:
            self._session.receive_data(data)
        except (ngh2.NGH2Error, ValueError) as error:
            raise Http2Error(str(error)) from None
        self._dispatch(listener)

    def take_output(self, listener: Http2Listener, limit: int | None = None) -> bytes:
        """What flow control lets us send, up to `limit`. Sending the end of a stream can close it."""
        output: bytes = self._session.data_to_send(limit)
        self._dispatch(listener)
        return output

    def open_stream(self, fields: Fields) -> int:
        """Sends a request that has no body."""
        stream_id: int = self._session.send_request(fields, end_stream=True)
        return stream_id

    def send_interim(self, stream_id: int, fields: Fields) -> None:
        try:
            self._session.send_informational_response(stream_id, fields)
        except _ALREADY_CLOSED:
            return

    def send(self, stream_id: int, fields: Fields | None, body: bytes, last: bool) -> None:
        """Sends part of a response. The body waits in a queue for the peer's window."""
        try:
            if fields is not None:
                self._session.send_response(stream_id, fields, end_stream=last and not body)
            if body or (last and fields is None):
                self._session.send_data(stream_id, body, end_stream=last)
        except _ALREADY_CLOSED:
            return

    def queued_bytes(self, stream_id: int | None) -> int:
        """Of one stream, or of all."""
        size: int = self._session.queued_body_size(stream_id)
        return size

    def acknowledge(self, stream_id: int, size: int) -> None:
        """Lets the peer send that much more on the stream."""
        try:
            self._session.acknowledge_received_data(size, stream_id)
        except _ALREADY_CLOSED:
            return

    def widen(self, stream_id: int, window: int) -> None:
        """Lets the peer have that much on its way on the stream, from now on."""
        try:
            self._session.set_local_window_size(window, stream_id=stream_id)
        except _ALREADY_CLOSED:
            return

    def allow_streams(self, streams: int) -> None:
        try:
            self._session.update_settings({ngh2.Setting.MAX_CONCURRENT_STREAMS: streams})
        except _ALREADY_CLOSED:
            return

    def reset(self, stream_id: int, *, failed: bool) -> None:
        try:
            self._session.reset_stream(
                stream_id, ngh2.ErrorCode.INTERNAL_ERROR if failed else ngh2.ErrorCode.CANCEL
            )
        except _ALREADY_CLOSED:
            return

    def announce_shutdown(self) -> None:
        """Asks the client to open no more streams, but serves those on their way: Go cannot retry a write."""
        if not self.going_away:
            self.going_away = True
            try:
                self._session.send_shutdown_notice()
            except _ALREADY_CLOSED:
                return

    def end(self) -> None:
        """Tells the peer which streams we have seen. The session closes when those are done."""
        self.going_away = True
        try:
            self._session.send_goaway()
        except _ALREADY_CLOSED:
            return

    def _dispatch(self, listener: Http2Listener) -> None:
        events: list[Any] = self._session.events()
        for event in events:
            kind: object = type(event)
            if kind is _DATA_RECEIVED:
                listener.on_body(event.stream_id, event.data, event.end_stream)
            elif kind is _STREAM_CLOSED:
                listener.on_stream_closed(event.stream_id)
            elif kind is _REQUEST_RECEIVED or kind is ngh2.ResponseReceived:
                listener.on_headers(event.stream_id, event.headers, event.end_stream)
            elif kind is ngh2.WindowUpdated:
                listener.on_window(event.stream_id)
            elif kind is ngh2.TrailersReceived:
                listener.on_body(event.stream_id, b"", True)
            elif kind is ngh2.SettingsReceived:
                self.max_streams = event.settings.get(ngh2.Setting.MAX_CONCURRENT_STREAMS, self.max_streams)
                listener.on_window(0)
            elif kind is ngh2.GoAwayReceived:
                self.going_away = True
            elif kind is ngh2.ConnectionClosed:
                listener.on_session_closed()


def read_request(fields: tuple[tuple[bytes, bytes], ...], has_body: bool) -> tuple[Request, int]:
    """The request, and the length that it gives its body or -1."""
    method = target = b""
    authority: bytes | None = None
    length = -1
    names: list[bytes] = []
    values: list[bytes] = []
    # Go sends headers in random order, and each order would need a layout of its own. The sort is stable.
    for field in sorted(fields, key=_NAME):
        name, value = field
        if name.startswith(b":"):
            if name == b":method":
                method = value
            elif name == b":path":
                target = value
            elif name == b":authority":
                authority = value
        elif name == b"cookie" and names[-1:] == [name]:
            values[-1] += b"; " + value  # RFC 9113, 8.2.3
        elif name != b"host" or value != authority:
            names.append(name)
            values.append(value)
            if name == b"content-length":
                length = int(value.lstrip(b"0") or b"0")
    if authority is not None:
        names.append(b"host")  # beside a Host that differs from it, the request is refused
        values.append(authority)
    if has_body and length < 0:
        names.append(b"transfer-encoding")
        values.append(b"chunked")
    request = Request(method, target, names, values)
    request.complete = length == 0 or not has_body
    if not (method.isalpha() and method.isupper()):
        request.fault = malformed("expected a method in capital letters")
    elif _is_target(target) is None:
        request.fault = malformed("expected a path in ASCII as the target")
    return request, length


def response_fields(head: ResponseHead) -> Fields:
    values = head.values
    fields = [(b":status", b"%d" % head.code)]
    for name, position in head.layout.relayed_fields:
        fields.append((name, values[position].rstrip()))
    return fields


def request_fields(head: bytes) -> Fields:
    """The fields that say the same as a head from `Request.head`, which must have no body or upgrade."""
    request_line, *lines = head.split(b"\r\n")[:-2]
    method, target, _ = request_line.split(b" ")
    pseudo = [(b":method", method), (b":scheme", b"https"), (b":path", target)]
    fields: Fields = []
    for line in lines:
        name, _, value = line.partition(b":")
        if name.lower() == b"host":
            pseudo.append((b":authority", value.strip() or b"localhost"))
        else:
            fields.append((name.lower(), value.strip(b" \t")))
    return pseudo + fields


def read_response(fields: tuple[tuple[bytes, bytes], ...]) -> ResponseHead:
    """nghttp2 has checked that the first field is the status, and that no other is a pseudo-header."""
    names, values = [field[0] for field in fields], [field[1] for field in fields]
    return ResponseHead(int(values[0]), names[1:], values[1:], bodiless=False)
