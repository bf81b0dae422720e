"""HTTP/2 without I/O: a session, and its messages in the forms that HTTP/1.1 uses.

This is the only module that knows the binding to nghttp2, which has already refused upper-case and
connection-specific names, and control characters in values. A request then passes the same checks as any
other, and is written for the server by the same code.
"""

import re
from contextlib import suppress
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
# What every request calls catches these with `try`, which costs less than `suppress`.
_ALREADY_CLOSED: Final = (ngh2.StreamProtocolError, ngh2.ConnectionStateError)
# The events that every request has are looked up once.
_DATA_RECEIVED: Final[object] = ngh2.DataReceived
_REQUEST_RECEIVED: Final[object] = ngh2.RequestReceived
_STREAM_CLOSED: Final[object] = ngh2.StreamClosed
_NAME: Final = itemgetter(0)
_is_target: Final = re.compile(rb"/[!-~]*").fullmatch

MAX_STRING_BYTES: Final = 64 * 1024

_PREFACE_BYTES: Final = 24
_FRAME_HEADER_BYTES: Final = 9
_HEADERS: Final = 1
_CONTINUATION: Final = 9
_END_STREAM: Final = 0x01
_END_HEADERS: Final = 0x04
_PADDED: Final = 0x08
_PRIORITY: Final = 0x20
# Longer than HPACK's table, so that indexing it empties the table just as the original would have.
_STAND_IN_BYTES: Final = 4097
_STAND_IN_LENGTH: Final = b"\x7f\x82\x1f"  # 4097, as HPACK writes it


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
        with suppress(*_ALREADY_CLOSED):
            self._session.send_informational_response(stream_id, fields)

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
        with suppress(*_ALREADY_CLOSED):
            self._session.set_local_window_size(window, stream_id=stream_id)

    def allow_streams(self, streams: int) -> None:
        with suppress(*_ALREADY_CLOSED):
            self._session.update_settings({ngh2.Setting.MAX_CONCURRENT_STREAMS: streams})

    def reset(self, stream_id: int, *, failed: bool) -> None:
        code = ngh2.ErrorCode.INTERNAL_ERROR if failed else ngh2.ErrorCode.CANCEL
        with suppress(*_ALREADY_CLOSED):
            self._session.reset_stream(stream_id, code)

    def announce_shutdown(self) -> None:
        """Asks the client to open no more streams, but serves those on their way: Go cannot retry a write."""
        if not self.going_away:
            self.going_away = True
            with suppress(*_ALREADY_CLOSED):
                self._session.send_shutdown_notice()

    def end(self) -> None:
        """Tells the peer which streams we have seen. The session closes when those are done."""
        self.going_away = True
        with suppress(*_ALREADY_CLOSED):
            self._session.send_goaway()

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
    pseudo_headers = 0  # nghttp2 has checked that they come first
    for name, value in fields:
        if name == b":method":
            method = value
        elif name == b":path":
            target = value
        elif name == b":authority":
            authority = value
        elif not name.startswith(b":"):
            break
        pseudo_headers += 1

    length = -1
    names: list[bytes] = []
    values: list[bytes] = []
    # Go sends headers in random order, and each order would need a layout of its own. The sort is stable.
    for name, value in sorted(fields[pseudo_headers:], key=_NAME):
        if name == b"cookie" and names[-1:] == [name]:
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


class LongHeaderFilter:
    """Keeps one very long header from ending a whole connection.

    nghttp2 takes a name or value of more than 64 KiB for a compression error, and closes the connection. The
    aggregator passes on headers and URLs of up to 1 MiB, over a connection that all users share. This filter
    holds back a client's header block until it is whole, shortens such a string, and lists the stream, which
    is then refused on its own. Bytes that it cannot follow pass unchanged, for nghttp2 to refuse.
    """

    def __init__(self, max_continuations: int) -> None:
        self.shortened_streams: set[int] = set()
        self._max_continuations = max_continuations
        self._rest_of_frame = _PREFACE_BYTES
        self._held = b""

    def held_bytes(self) -> int:
        return len(self._held)

    def filter(self, data: bytes) -> bytes:
        if self._held:
            data = self._held + data
        start = self._rest_of_frame
        while start + _FRAME_HEADER_BYTES <= len(data):
            end = _frame_end(data, start)
            if data[start + 3] == _HEADERS and not data[start + 4] & _END_HEADERS:
                frames = self._block_frames(data, start)
                if frames is None:
                    break
                if frames and (shorter := _shorten_frames(frames)):
                    self.shortened_streams.add(int.from_bytes(frames[0][5:9]) & 0x7FFFFFFF)
                    data = data[:start] + shorter + data[start + sum(map(len, frames)) :]
                    end = start + len(shorter)
            start = end
        self._rest_of_frame, self._held = max(start - len(data), 0), data[start:]
        return data[:start] if self._held else data

    def _block_frames(self, data: bytes, start: int) -> list[bytes] | None:
        """The frames of a header block. None if more must come, and no frames if nghttp2 will refuse it."""
        bounds = [start]
        for number in range(self._max_continuations + 1):
            if start + _FRAME_HEADER_BYTES > len(data):
                return None
            end = _frame_end(data, start)
            follows_on = (
                data[start + 3] == _CONTINUATION
                and data[start + 5 : start + 9] == data[bounds[0] + 5 : bounds[0] + 9]
            )
            if end - start > _FRAME_HEADER_BYTES + FRAME_BYTES or (number and not follows_on):
                return []
            if end > len(data):
                return None
            bounds.append(end)
            if data[start + 4] & _END_HEADERS:
                return [data[bounds[each] : bounds[each + 1]] for each in range(number + 1)]
            start = end
        return []


def _frame_end(data: bytes, start: int) -> int:
    return start + _FRAME_HEADER_BYTES + (data[start] << 16 | data[start + 1] << 8 | data[start + 2])


def _shorten_frames(frames: list[bytes]) -> bytes:
    """The frames of a header block without its long strings, or nothing if it has none."""
    flags, stream = frames[0][4], frames[0][5:9]
    first, *rest = [frame[_FRAME_HEADER_BYTES:] for frame in frames]
    if flags & _PADDED and first:
        first = first[1 : max(len(first) - first[0], 0)]
    block = b"".join([first[5:] if flags & _PRIORITY else first, *rest])
    try:
        shorter = _shorten_block(block) if len(block) > MAX_STRING_BYTES else block
    except IndexError:
        return b""
    if len(shorter) == len(block):
        return b""
    parts: list[bytes] = []
    for start in range(0, len(shorter), FRAME_BYTES):
        payload = shorter[start : start + FRAME_BYTES]
        new_flags = (0 if start else flags & _END_STREAM) | (
            _END_HEADERS if start + FRAME_BYTES >= len(shorter) else 0
        )
        parts += (
            len(payload).to_bytes(3),
            bytes([_CONTINUATION if start else _HEADERS, new_flags]),
            stream,
            payload,
        )
    return b"".join(parts)


def _shorten_block(block: bytes) -> bytes:
    """Walks the fields of RFC 7541, section 6, without decoding them. IndexError if they break off."""
    parts: list[bytes] = []
    position = kept_from = 0
    while position < len(block):
        kind = block[position]
        # Indexed; literal that is added to the table; change of the table's size; other literal.
        prefix = 0x7F if kind & 0x80 else 0x3F if kind & 0x40 else 0x1F if kind & 0x20 else 0x0F
        index, position = _read_integer(block, position, prefix)
        if prefix in (0x3F, 0x0F):
            for filler in (b"/",) if index else (b"x", b"/"):  # the name, unless it is indexed, and the value
                length, text_start = _read_integer(block, position, 0x7F)
                if length > MAX_STRING_BYTES:
                    parts += block[kept_from:position], _STAND_IN_LENGTH, filler * _STAND_IN_BYTES
                    kept_from = text_start + length
                position = text_start + length
    if position > len(block):
        raise IndexError
    return b"".join([*parts, block[kept_from:]])


def _read_integer(block: bytes, position: int, prefix: int) -> tuple[int, int]:
    """An integer of RFC 7541, section 5.1, and the position after it."""
    value = block[position] & prefix
    if value < prefix:
        return value, position + 1
    for shift in range(0, 35, 7):
        position += 1
        value += (block[position] & 0x7F) << shift
        if not block[position] & 0x80:
            return value, position + 1
    raise IndexError
