"""Targets for HTTP/2 from a caller: what the server gets of its frames and of its header fields."""

import hpack

from sidecar.http.http2 import MAX_STRING_BYTES, Http2Error, Http2Session, LongHeaderFilter, read_request
from sidecar.proxy.http2_front import FRONT_PROXY_LIMITS
from tests.rig.http2 import (
    DATA,
    END_STREAM,
    PREFACE,
    RST_STREAM,
    SETTINGS,
    frame,
    header_frames,
    pseudo_headers,
)
from tests.tools.fuzz.framing import check_forwarded, forwarded_form, in_pieces
from tests.tools.fuzz.target import target

_START = PREFACE + frame(SETTINGS)


class Requests:
    """The requests of one connection, by stream."""

    def __init__(self, pieces):
        self.by_stream, self.fields, self.broken = {}, {}, False
        self.long_headers = LongHeaderFilter(FRONT_PROXY_LIMITS.continuations)
        session = Http2Session(FRONT_PROXY_LIMITS, is_client=False)
        try:
            for piece in pieces:
                session.receive(self.long_headers.filter(piece), self)
            session.take_output(self)
        except Http2Error:
            self.broken = True

    def on_headers(self, stream_id, fields, last):
        self.fields[stream_id] = list(fields)
        self.by_stream[stream_id], _ = read_request(fields, not last)

    def on_body(self, stream_id, data, last):
        self.by_stream[stream_id].pieces.append(data)

    def on_stream_closed(self, stream_id):
        pass

    def on_window(self, stream_id):
        pass

    def on_session_closed(self):
        self.broken = True

    def forwarded(self):
        return {stream: forwarded_form(request) for stream, request in self.by_stream.items()}


def _check(requests):
    for stream, message in requests.forwarded().items():
        if message:
            fields = dict(requests.fields[stream])
            assert message.head.startswith(b"%b %b HTTP/1.1\r\n" % (fields[b":method"], fields[b":path"]))
            length = int(fields.get(b"content-length", len(message.body)))
            assert len(message.body) <= length
            chunked = b"\nTransfer-Encoding:" in message.head
            check_forwarded(message._replace(complete=len(message.body) == length and not chunked))


def _request(stream, *headers, body=None):
    fields = [*pseudo_headers("POST", "/apis/g/v/carts?a=%s"), *headers]
    block = hpack.Encoder().encode(fields, huffman=False)
    return header_frames(stream, block, body is None) + (
        frame(DATA, END_STREAM, stream, body) if body else b""
    )


@target(
    [
        _request(1, ("x-remote-user", "ana"), ("content-length", "2"), body=b"{}") + _request(3),
        _request(1, ("cookie", "a"), ("cookie", "b"), ("host", "h"), body=b"no length"),
        _request(1, ("te", "trailers")) + frame(RST_STREAM, 0, 1, bytes(4)),
        frame(1, 0x28, 1, b"\1\0\0\0\0\0\x82\x87\0") + frame(9, 4, 1, b"\x84\x01\x01h"),
    ],
    b"\r\n|\x00\x00\x00\x09\x04|content-length|transfer-encoding|host|x-remote-|:path|:method|CONNECT",
)
def frames(data):
    """However the bytes arrive, the server gets the same requests, and can read each in only one way."""
    whole, split = Requests([_START + data]), Requests(in_pieces(_START + data))
    _check(split)
    if not (whole.broken or split.broken):
        assert whole.forwarded() == split.forwarded()


@target(
    [
        b":method\0GET\0:scheme\0https\0:authority\0h\0:path\0/a\0x-remote-user\0ana\0a%b\0\xff",
        b":method\0GET\0:scheme\0https\0:authority\0h\0:path\0/~\0a\0b\0~\0c",
    ],
    b"\0|~|\r\n| |\t|:|host\0|content-length\0|transfer-encoding\0chunked|connection\0|upgrade\0|cookie\0",
)
def fields(data):
    """Names and values lie between NULs, and ~ stands for a string too long for nghttp2.

    Whatever they are, the connection survives, and the next request's indexed headers still mean the same.
    """
    words = [word.replace(b"~", b"a" * (MAX_STRING_BYTES + 1), 1) for word in data[:300].split(b"\0")[:14]]
    following = [
        (name.encode(), value.encode()) for name, value in [*pseudo_headers("GET", "/b"), ("c", "d")]
    ]
    encoder = hpack.Encoder()
    blocks = [following, list(zip(words[::2], words[1::2], strict=False)), following]
    sent = [
        header_frames(2 * n + 1, encoder.encode(each, huffman=False), True) for n, each in enumerate(blocks)
    ]
    requests = Requests([_START, *sent])
    assert (requests.broken, requests.fields[5]) == (False, following)
    too_long = any(len(word) > MAX_STRING_BYTES for pair in blocks[1] for word in pair)
    assert requests.long_headers.shortened_streams == ({3} if too_long else set())
    _check(requests)
