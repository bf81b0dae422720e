"""Responses: reading them from HTTP/1.1, and writing the head that the caller gets."""

from http import HTTPStatus
from typing import Final

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from sidecar.http.layout import ABSENT, RESPONSE_LAYOUTS, Values
from sidecar.http.refusals import Refusal

MAX_HEAD_BYTES: Final = 1 << 20
LAST_CHUNK: Final = b"0\r\n\r\n"

_STATUS_LINES: Final = {
    status.value: b"HTTP/1.1 %d %b\r\n" % (status.value, status.phrase.encode()) for status in HTTPStatus
}


def chunk(data: bytes) -> bytes:
    return b"".join([b"%x\r\n" % len(data), data, b"\r\n"]) if data else b""


class ResponseHead:
    """A response's status and headers. It is `streamed` if a body of unknown length follows."""

    def __init__(self, code: int, names: list[bytes], values: list[bytes], bodiless: bool) -> None:
        self.code = code
        self.layout = layout = RESPONSE_LAYOUTS.get(b":".join(names))
        values.append(b"")
        self.values: Values = tuple(values)
        self.content_type = values[layout.content_type]
        self.content_encoding = values[layout.content_encoding]
        self.streamed = layout.length == ABSENT and not (bodiless or code < 200 or code in (204, 304))

    def content_length(self) -> int:
        """-1 if it is not given."""
        return self.layout.content_length(self.values)

    def is_plain_json(self) -> bool:
        return b"json" in self.content_type and not self.content_encoding

    def head(self, chunked: bool = False, keep_alive: bool = True) -> bytes:
        """As HTTP/1.1 writes it."""
        added = b"Transfer-Encoding: chunked\r\n" if chunked else b""
        if self.code == 101:
            added += b"Connection: Upgrade\r\nUpgrade: %b\r\n" % self.values[self.layout.upgrade]
        elif not keep_alive:
            added += b"Connection: close\r\n"
        status_line = _STATUS_LINES.get(self.code) or b"HTTP/1.1 %d \r\n" % self.code
        return b"".join([status_line, self.layout.relayed % self.values, added, b"\r\n"])


def refusal_head(refusal: Refusal, audit_id: bytes) -> ResponseHead:
    headers = {b"Content-Type": b"application/json", b"Content-Length": b"%d" % len(refusal.status)}
    if audit_id:
        headers[b"Audit-Id"] = audit_id
    if refusal.code == HTTPStatus.TOO_MANY_REQUESTS:
        headers[b"Retry-After"] = b"1"
    return ResponseHead(refusal.code, list(headers), list(headers.values()), bodiless=False)


class _StopParsing(Exception):
    """Raised from a callback, which is the only way to tell llhttp that the rest is not for it."""


class ResponseReader:
    """Reads the response to one request at a time. Its user takes `interim` and `pieces` as they fill."""

    def __init__(self) -> None:
        self.interim: list[ResponseHead] = []
        self.response: ResponseHead | None = None
        self.pieces: list[bytes] = []
        self.complete = False
        self.reusable = False
        self.unparsed = b""  # what came behind a 101
        self.fault = ""
        self._bodiless = False
        self._names: list[bytes] = []
        self._values: list[bytes] = []
        self._pending = 0
        self._parser: HttpResponseParser | None = HttpResponseParser(self)

    def expect(self, bodiless: bool) -> None:
        """Prepares for the next response, which is `bodiless` if it answers a HEAD."""
        self._bodiless, self.response, self.complete, self.reusable = bodiless, None, False, False

    def feed(self, data: bytes) -> None:
        assert self._parser is not None
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self.reusable, self.unparsed = False, data[upgrade.args[0] :]
        except HttpParserError as error:
            self.reusable = False
            if not (self.complete or self.fault):
                self.fault = f"invalid HTTP: {error}"
        self._pending = 0 if self.pieces or self.complete else self._pending + len(data)
        if self._pending > MAX_HEAD_BYTES:
            self.fault = "its headers are too large"

    def ends_with_connection(self) -> bool:
        """Whether the body has neither a length nor chunks."""
        response = self.response
        return response is not None and response.streamed and not response.layout.transfer_encodings

    def close(self) -> None:
        """Frees the parser, which refers back to its reader and would wait for the garbage collector."""
        self._parser = None

    # What llhttp calls.

    def on_message_begin(self) -> None:
        if self.complete:
            raise _StopParsing
        self._names, self._values = [], []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._names.append(name)
        self._values.append(value)

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        code: int = self._parser.get_status_code()
        response = ResponseHead(code, self._names, self._values, self._bodiless)
        layout, values = response.layout, response.values
        if code < 100 or (code == 101 and not (self._parser.should_upgrade() and values[layout.upgrade])):
            self.fault = f"an invalid status {code}"
        elif layout.transfer_encodings and not layout.is_chunked(values):
            self.fault = "a Transfer-Encoding other than chunked"
        elif code < 200 and layout.announces_a_body(values):
            self.fault = f"a body with status {code}"  # which llhttp would put in front of the real one
        elif code < 200 and code != 101:
            self.interim.append(response)
        else:
            # llhttp cannot be told that the request was a HEAD, and would wait for the body.
            self.response, self.complete = response, self._bodiless and code != 101
        if self.fault or self.complete:
            raise _StopParsing

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self.response is not None:
            self.complete, self.reusable = True, self._parser.should_keep_alive()
