"""Requests: reading them from HTTP/1.1, checking them, and writing the head that the server gets.

llhttp refuses most of what two parsers could read differently, and the rest is refused here. The request line
and the framing are then written afresh, so that the server finds exactly the request that was recorded.
"""

from typing import Final

from httptools import HttpParserError, HttpParserInvalidURLError, HttpParserUpgrade, HttpRequestParser

from sidecar.http.layout import ABSENT, RequestLayout, Values
from sidecar.http.refusals import HEAD_TOO_LARGE, Refusal, malformed
from sidecar.support.cache import Cache

HEADER_BYTES: Final = 64  # what Python spends on a header beside its text

_REQUEST_BYTES: Final = 512
_SMALLEST_PIECE: Final = 1024
_READ_METHODS: Final = frozenset({b"GET", b"HEAD", b"OPTIONS"})
PROTOBUF: Final = b"application/vnd.kubernetes.protobuf"
_ADMITS_JSON: Final = (b"application/json", b"application/*", b"*/*")
_LONGEST_ACCEPT: Final = 1024


class HeadLimit:
    """The most bytes and headers that a request's head may have."""

    def __init__(self, size: int, headers: int) -> None:
        self.size = size
        self.headers = headers


# A Go server takes 1 MiB and 4 KiB, and the aggregator spends a header on each of a user's groups.
FRONT_PROXY_LIMIT: Final = HeadLimit(size=(1 << 20) + 4096, headers=50_000)
DIRECT_LIMIT: Final = HeadLimit(size=80 * 1024, headers=1000)


class Request:
    """A request as it arrives. Its reader adds to `pieces` until it is `complete` or has a `fault`."""

    def __init__(self, method: bytes, target: bytes, names: list[bytes], values: list[bytes]) -> None:
        self.method = method
        self.target = target
        self.names = b":".join(names)
        values.append(b"")
        self.values: Values = tuple(values)
        self.version = "1.1"
        self.keep_alive = True
        self.upgrade = False
        self.pieces: list[bytes] = []
        self.complete = False
        self.fault: Refusal | None = None

    def check(self, layout: RequestLayout) -> Refusal | None:
        """Why the request must not be forwarded, if anything in it is ambiguous."""
        if self.version != "1.1":
            if self.version != "1.0" or layout.transfer_encodings or self.upgrade or layout.hosts > 1:
                return malformed("expected HTTP/1.1")
        elif layout.hosts != 1:
            return malformed("expected one Host header")
        if not self.target.startswith(b"/") or self.target.find(b"#") >= 0 or self.method == b"CONNECT":
            return malformed("expected a path as the target")
        if layout.transfer_encodings and not layout.is_chunked(self.values):
            return malformed("the only Transfer-Encoding supported is chunked")
        # llhttp would take such a body for the first bytes of the new protocol.
        if self.upgrade and layout.announces_a_body(self.values):
            return malformed("an upgrade cannot have a body")
        # Go takes a long s in "websocket" for an s, and would find a token where we did not look.
        if self.upgrade and not (self.values[layout.upgrade] and self.values[layout.upgrade].isascii()):
            return malformed("expected a protocol's name, in ASCII, in Upgrade")
        return None

    def writes(self) -> bool:
        return self.method not in _READ_METHODS

    def websocket_protocols(self, layout: RequestLayout) -> bytes:
        if self.upgrade and self.values[layout.upgrade].strip().lower() == b"websocket":
            return b",".join([self.values[position] for position in layout.protocols])
        return b""

    def replace_header(self, position: int, value: bytes) -> None:
        if value != self.values[position]:
            self.values = (*self.values[:position], value, *self.values[position + 1 :])

    def forget_headers(self) -> None:
        """Frees their memory, which a watch would otherwise keep for an hour."""
        self.names, self.values, self.target = b"", (), b""

    def add_body(self, piece: bytes) -> None:
        if self.pieces and len(self.pieces[-1]) < _SMALLEST_PIECE:
            self.pieces[-1] += piece  # or tiny frames would each cost many times their size
        else:
            self.pieces.append(piece)

    def held_bytes(self) -> int:
        """About the memory that it takes."""
        text = len(self.target) + len(self.names) + sum(map(len, self.values)) + sum(map(len, self.pieces))
        return _REQUEST_BYTES + text + HEADER_BYTES * len(self.values)

    def take_body(self) -> bytes:
        """The part of the body that has arrived since the last call."""
        body = b"".join(self.pieces)
        self.pieces.clear()
        return body

    def head(self, layout: RequestLayout, added: bytes) -> bytes:
        """The head for the server. The `added` header lines come first, which is where Go looks."""
        values = self.values
        if layout.transfer_encodings:
            added += b"Transfer-Encoding: chunked\r\n"
        elif layout.length != ABSENT:
            added += b"Content-Length: %d\r\n" % layout.content_length(values)
        if self.upgrade:
            added += b"Connection: Upgrade\r\nUpgrade: %b\r\n" % values[layout.upgrade]
        if not layout.hosts:
            added += b"Host: localhost\r\n"
        return b"%b %b HTTP/1.1\r\n%b%b\r\n" % (self.method, self.target, added, layout.forwarded % values)


class RequestReader:
    """Reads HTTP/1.1 requests, and queues each once its head is whole. Junk yields one with a fault."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.limit = DIRECT_LIMIT
        self.unparsed = b""  # what came behind an upgrade
        self.pending = 0  # bytes since the last one of a head or body; llhttp would buffer any amount
        self._upgraded = False
        self._target = b""
        self._names: list[bytes] = []
        self._values: list[bytes] = []
        self._unfinished: Request | None = None
        self._parser: HttpRequestParser | None = HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        if self._upgraded:
            self.unparsed += data
        elif self._parser is not None:
            self.pending += len(data)
            try:
                self._parser.feed_data(data)
            except HttpParserUpgrade as upgrade:
                self._upgraded, self.unparsed = True, data[upgrade.args[0] :]
            except HttpParserInvalidURLError:  # the only error whose message quotes the request
                self.fail(malformed("invalid URL"))
            except HttpParserError as error:
                self.fail(malformed(str(error)))
            else:
                if self.pending > self.limit.size or len(self._names) > self.limit.headers:
                    self.fail(HEAD_TOO_LARGE)

    def held_bytes(self) -> int:
        """About the memory that an unfinished head and the queued requests take."""
        size = 2 * (self.pending + HEADER_BYTES * len(self._names)) + len(self.unparsed)
        for request in self.requests:
            size += request.held_bytes()
        return size

    def fail(self, fault: Refusal) -> None:
        """Gives the fault to the request that is being read, and reads no more."""
        if self._unfinished is None:
            self._unfinished = Request(b"GET", b"/", [], [])
            self.requests.append(self._unfinished)
        self._unfinished.fault, self._names, self._values = fault, [], []
        self.close()

    def close(self) -> None:
        """Frees the parser, which refers back to its reader and would wait for the garbage collector."""
        self._parser = None

    def _is_too_long(self) -> bool:
        """`pending` alone cannot tell, since it also counts whatever came behind the head."""
        lines = sum(map(len, self._names)) + sum(map(len, self._values)) + len(b": \r\n") * len(self._names)
        return len(self._target) + lines > self.limit.size

    # What llhttp calls.

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._names.append(name)
        self._values.append(value)

    def on_headers_complete(self) -> None:
        parser = self._parser
        assert parser is not None
        request = self._unfinished = Request(parser.get_method(), self._target, self._names, self._values)
        request.version = parser.get_http_version()
        request.keep_alive = parser.should_keep_alive()
        request.upgrade = parser.should_upgrade()
        if len(self._names) > self.limit.headers or (self.pending > self.limit.size and self._is_too_long()):
            request.fault = HEAD_TOO_LARGE
        self.requests.append(request)
        self._names, self._values, self.pending = [], [], 0

    def on_body(self, piece: bytes) -> None:
        assert self._unfinished is not None
        self._unfinished.add_body(piece)
        self.pending = 0

    def on_message_complete(self) -> None:
        assert self._unfinished is not None
        self._unfinished.complete = True
        self._unfinished, self._target, self.pending = None, b"", 0
        if self._names:  # trailers, which must not pass for the next request's headers
            self._names, self._values = [], []


def prefer_json(accept: bytes) -> bytes:
    """`accept` with JSON for protobuf, if it admits both. The order, `as`, `g` and `v` all stay."""
    return _REWRITTEN.get(accept) if len(accept) <= _LONGEST_ACCEPT else accept


def _rewrite(accept: bytes) -> bytes:
    clauses = [clause.strip().partition(b";") for clause in accept.split(b",")]
    admits_json = any(
        media.strip() in _ADMITS_JSON and not _refused(options) for media, _, options in clauses
    )
    if PROTOBUF not in accept or not admits_json:
        return accept
    return b",".join(
        (b"application/json" if media.strip() == PROTOBUF else media) + semicolon + options
        for media, semicolon, options in clauses
    )


def _refused(options: bytes) -> bool:
    """Whether a clause has the weight zero, which means "anything but this"."""
    pairs = (option.partition(b"=") for option in options.split(b";"))
    return any(name.strip() == b"q" and not weight.strip(b" 0.") for name, _, weight in pairs)


_REWRITTEN: Final[Cache[bytes, bytes]] = Cache(_rewrite, capacity=1 << 14)
