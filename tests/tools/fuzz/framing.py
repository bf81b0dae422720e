"""Targets for HTTP/1.1: where messages begin and end, and what is written in their place."""

import random
import re
from typing import NamedTuple

from sidecar.authn.model import RequestHeader
from sidecar.authn.trust import Trust
from sidecar.http.requests import RequestReader
from sidecar.http.responses import LAST_CHUNK, ResponseReader, chunk
from sidecar.proxy.prepare import HeaderRules
from tests.tools.fuzz.target import target

TRUST = Trust(
    (),
    RequestHeader((), ["X-Remote-User"], ["X-Remote-Uid"], ["X-Remote-Group"], ["X-Remote-Extra-"]),
    (),
    ready=True,
)

_WORDS = (
    b"\r\n|\r\n\r\n|\r\n |\t|: |,|%s|HTTP/1.0|HTTP/1.1|HTTP/2.0|0\r\n\r\n|1\r\na\r\n|;a=b|chunked|gzip, "
    b"|Content-Length: 0\r\n|Content-Length: 1\r\n|Transfer-Encoding: chunked\r\n|Transfer-Encoding:\r\n"
    b"|Connection: Upgrade\r\n|Connection: close\r\n|Proxy-Connection: |Upgrade: a\r\n|keep-alive|close"
)
_HOP_BY_HOP = (b"connection", b"proxy-connection", b"keep-alive", b"te", b"trailer", b"upgrade")
_FRAMING = (b"content-length", b"transfer-encoding")
_CREDENTIAL = rb"authorization|x-remote-(user|uid|group|extra-.*)"
_STATUS_LINE = rb"HTTP/1\.1 [1-9][0-9][0-9] [ -~]*"
_HEADER_LINE = re.compile(rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+): ([\t -~\x80-\xff]*)")


class Message(NamedTuple):
    """A message as it is passed on."""

    head: bytes
    body: bytes
    complete: bool
    headers: list  # of those that it came with, the ones meant for the other end
    tunnelled: bytes = b""

    def on_the_wire(self, chunked):
        if chunked:
            return self.head + chunk(self.body) + (LAST_CHUNK if self.complete else b"")
        return self.head + self.body + self.tunnelled

    def meaning(self):
        return self._replace(head=self.head.partition(b"\r\n")[0])


def in_pieces(data):
    rng, start = random.Random(data), 0
    while start < len(data):
        size = rng.choice([1, 1, 2, 3, 7, 40])
        yield data[start : start + size]
        start += size


def _end_to_end(headers):
    return [(name, value.strip(b" \t")) for name, value in headers if name not in _HOP_BY_HOP + _FRAMING]


def _read_strictly(head, first_line):
    """The headers of a head that leaves no parser room for an opinion, and its length or b"chunked"."""
    assert head.endswith(b"\r\n\r\n")
    first, *lines = head[:-4].split(b"\r\n")
    assert re.fullmatch(first_line, first), first
    matches = [_HEADER_LINE.fullmatch(line) for line in lines]
    assert all(matches), lines
    headers = [(match[1].lower(), match[2].strip(b" \t")) for match in matches]
    framing = b",".join(value for name, value in headers if name in _FRAMING)
    assert re.fullmatch(rb"[0-9]*|chunked", framing), framing
    return headers, framing


def forwarded_form(request, tunnelled=b""):
    """What the server gets of a request, or None if it is refused."""
    layout = HeaderRules(TRUST).layouts.get(request.names)
    if request.fault or request.check(layout):
        return None
    sent = zip(request.names.lower().split(b":"), request.values[:-1], strict=False)
    kept = [pair for pair in sent if not re.fullmatch(b"host|" + _CREDENTIAL, pair[0])]
    return Message(
        request.head(layout, b""), b"".join(request.pieces), request.complete, _end_to_end(kept), tunnelled
    )


def check_forwarded(message):
    """The server can read a forwarded request in only one way, and finds in it what was sent."""
    headers, framing = _read_strictly(message.head, rb"[-A-Z_]+ /[!-~]* HTTP/1\.1")
    others = [pair for pair in headers if pair[0] != b"host"]
    assert len(others) == len(headers) - 1
    assert _end_to_end(others) == message.headers
    if framing != b"chunked":
        assert (len(message.body) == int(framing or 0)) == message.complete
    [again] = _forwarded(_one_reader([message.on_the_wire(framing == b"chunked")]))
    # llhttp knows fewer methods than HTTP/2 or a Go server allows, and takes less in a head.
    assert again is None or again.meaning() == message.meaning()
    return again


def _forwarded(readers):
    """What the server gets of a connection's requests. A refusal is None, and ends the connection."""
    messages = []
    for reader in readers:
        for request in reader.requests:
            messages.append(forwarded_form(request, reader.unparsed if request.upgrade else b""))
            if not messages[-1] or request.upgrade or not request.keep_alive or request.version != "1.1":
                return messages
    return messages


def _one_reader(pieces):
    reader = RequestReader()
    for piece in pieces:
        reader.feed(piece)
    return [reader]


def _a_reader_for_each_request(data):
    """Byte by byte, so that nothing of one request can linger into the next."""
    readers = [RequestReader()]
    for position in range(len(data)):
        reader = readers[-1]
        reader.feed(data[position : position + 1])
        if reader.requests and reader.requests[-1].complete and not reader.requests[-1].upgrade:
            readers.append(RequestReader())
    return readers


_POST = b"POST /apis/g/v/carts?a=%s HTTP/1.1\r\nHost: a\r\n"
_GET = b"GET /livez HTTP/1.1\r\nHost: a\r\n\r\n"


@target(
    [
        _POST + b"X-Remote-User: ana\r\nContent-Length: 002 \r\nAuthorization: Bearer a\r\n\r\n{}" + _GET,
        _POST
        + b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\n{}\r\n0\r\nX-Remote-User: a\r\nB: c\r\n\r\n"
        + _GET,
        _POST + b"Connection: Upgrade, Audit-ID\r\nUpgrade: SPDY/3.1\r\nAudit-ID: 1\r\n\r\n" + _GET,
        _POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + _GET,
        _POST + b"Empty:\r\nA%b: \xff\t\r\nTE: trailers\r\nConnection: close\r\n\r\n" + _GET,
        b"\r\nHEAD /a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" + _GET,
        b"GET https://a/b HTTP/1.1\r\nHost: a\r\nFolded: a\r\n b\r\n\r\n",
    ],
    _WORDS + b"|Host: a\r\n|X-Remote-Extra-|X-Remote-Group: a\r\n|CONNECT|OPTIONS *|PRI|Expect: 100-continue",
)
def requests(data):
    """However the bytes arrive, the server gets the same requests, and can read each in only one way."""
    messages = _forwarded(_one_reader([data]))
    assert _forwarded(_one_reader(in_pieces(data))) == messages
    assert _forwarded(_a_reader_for_each_request(data)) == messages
    for message in filter(None, messages):
        assert check_forwarded(message)


def _relayed(reader, pieces, bodiless):
    """The interim heads and the response that the caller gets, which is None until its head is whole.

    After a fault there is no telling how much was passed on, only that the caller sees the connection break.
    """
    reader.expect(bodiless)
    pieces = iter(pieces)
    for piece in pieces:
        reader.feed(piece)
        if reader.fault:
            return None
        if reader.complete or (reader.response and reader.response.code == 101):
            break
    interim, body, response = (
        [each.head() for each in reader.interim],
        b"".join(reader.pieces),
        reader.response,
    )
    reader.interim.clear()
    reader.pieces.clear()
    if response is None:
        return interim, None
    head = response.head(response.streamed)
    tunnelled = reader.unparsed + b"".join(pieces) if response.code == 101 else b""
    headers, _ = _read_strictly(head, _STATUS_LINE)
    return interim, Message(head, body, reader.complete, _end_to_end(headers), tunnelled)


_OK = b"HTTP/1.1 200 OK\r\nAudit-Id: 1\r\nContent-Length: 2\r\n\r\n{}"
_CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1;a\r\n}\r\n0\r\nA: b\r\n\r\n"


def _check_response(data, bodiless):
    reader = ResponseReader()
    relayed = _relayed(reader, [data], bodiless)
    assert _relayed(ResponseReader(), in_pieces(data), bodiless) == relayed
    interim, message = relayed or ([], None)
    for head in interim:
        _read_strictly(head, _STATUS_LINE)
    if message:
        _, framing = _read_strictly(message.head, _STATUS_LINE)
        _, again = _relayed(ResponseReader(), [message.on_the_wire(framing == b"chunked")], bodiless)
        assert again.meaning() == message.meaning()
    if reader.reusable:
        assert _relayed(reader, [_OK], False) == _relayed(ResponseReader(), [_OK], False)


@target(
    [
        _OK + _OK,
        _CHUNKED,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 \r\nLink: a\r\n\r\n" + _OK,
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n\x80\x03",
        b"HTTP/1.1 204 No Content\r\nA%b:\r\nKeep-Alive: 5\r\n\r\n",
        b"HTTP/1.0 400 Bad Request\r\n\r\nuntil the connection ends",
    ],
    _WORDS + b"|HTTP/1.1 100 \r\n\r\n|101|204|304",
)
def responses(data):
    """However the bytes arrive, the caller gets the same response, and the next caller none of it."""
    for bodiless in (False, True):
        _check_response(data, bodiless)
