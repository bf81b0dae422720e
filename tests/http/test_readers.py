"""Reading and rewriting messages, with no sockets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.authn.model import RequestHeader
from sidecar.authn.trust import Trust
from sidecar.http.requests import DIRECT_LIMIT, RequestReader
from sidecar.http.responses import LAST_CHUNK, ResponseReader, chunk
from sidecar.proxy.prepare import HeaderRules

TRUST = Trust((), RequestHeader(username_headers=["X-Who"], extra_headers_prefix=["X-More-"]), (), ready=True)
LAYOUTS = HeaderRules(TRUST).layouts

PASSED = ["Accept", "X-Note", "x-note", "100%d", "X_Remote_User", "Impersonate-User", "Audit-ID"]
DROPPED = ["X-Remote-User", "x-REMOTE-group", "X-Remote-Uid", "X-Remote-Extra-a", "x-who", "X-More-b"]
DROPPED += ["Authorization", "Keep-Alive", "TE", "Trailer", "Upgrade"]

values = st.binary(max_size=8).map(lambda value: bytes(b for b in value if b > 32 and b != 127))
headers = st.lists(st.tuples(st.sampled_from(PASSED + DROPPED).map(str.encode), values), max_size=8)
bodies = st.lists(st.binary(min_size=1, max_size=40) | st.just(b"GET / HTTP/1.1\r\n\r\n"), max_size=3)
cuts = st.lists(st.integers(1, 60), min_size=1)


def lines(pairs):
    return b"".join(b"%b: %b\r\n" % pair for pair in pairs)


def framed(pieces, chunked):
    if chunked:
        trailer = b"0\r\nX-Remote-User: late\r\nX-Note: late\r\n\r\n"
        return b"Transfer-Encoding: chunked\r\n\r\n" + b"".join(map(chunk, pieces)) + trailer
    return b"Content-Length: %d\r\n\r\n" % sum(map(len, pieces)) + b"".join(pieces)


def feed(reader, data, sizes=(16384,)):
    position = turn = 0
    while position < len(data):
        size = sizes[turn % len(sizes)]
        reader.feed(data[position : position + size])
        position, turn = position + size, turn + 1
    return reader


@given(st.lists(st.tuples(headers, bodies, st.booleans()), min_size=1, max_size=3), cuts)
def test_pipelined_requests_keep_their_own_headers_and_bodies_however_they_are_split(sent, sizes):
    data = b"".join(
        b"PUT /%d HTTP/1.1\r\nHost: h\r\n%b%b" % (number, lines(pairs), framed(pieces, chunked))
        for number, (pairs, pieces, chunked) in enumerate(sent)
    )
    requests = feed(RequestReader(), data, sizes).requests

    for number, (request, (pairs, pieces, chunked)) in enumerate(zip(requests, sent, strict=True)):
        layout = LAYOUTS.get(request.names)
        assert (request.complete, request.fault, request.check(layout)) == (True, None, None)
        assert b"".join(request.pieces) == b"".join(pieces)
        framing = framed(pieces, chunked).partition(b"\r\n")[0]
        kept = lines(pair for pair in pairs if pair[0].decode() in PASSED)
        assert request.head(layout, b"") == b"PUT /%d HTTP/1.1\r\n%b\r\nHost: h\r\n%b\r\n" % (
            number,
            framing,
            kept,
        )


REFUSED = {
    "two lengths": b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nContent-Length: 1\r\n\r\na",
    "length and chunks": b"PUT / HTTP/1.1\r\nHost:\r\nContent-Length: 1\r\nTransfer-Encoding:chunked\r\n\r\n",
    "packed chunks": b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "identity": b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: identity\r\n\r\n",
    "an empty encoding": b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding:\r\n\r\n",
    "chunks in 1.0": b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "a bad chunk": b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\nz\r\n",
    "a folded header": b"GET / HTTP/1.1\r\nHost: h\r\nA: b\r\n c\r\n\r\n",
    "a bare LF": b"GET / HTTP/1.1\r\nHost: h\nA: b\r\n\r\n",
    "no host": b"GET / HTTP/1.1\r\n\r\n",
    "two hosts": b"GET / HTTP/1.1\r\nHost: h\r\nHost: i\r\n\r\n",
    "HTTP/2.0": b"GET / HTTP/2.0\r\nHost: h\r\n\r\n",
    "no version": b"GET /\r\n\r\n",
    "an absolute URL": b"GET https://h/ HTTP/1.1\r\nHost: h\r\n\r\n",
    "a fragment": b"GET /a#b HTTP/1.1\r\nHost: h\r\n\r\n",
    "a long s": "GET / HTTP/1.1\r\nHost:\r\nConnection: upgrade\r\nUpgrade: web\u017focket\r\n\r\n".encode(),
    "a nameless upgrade": b"GET / HTTP/1.1\r\nHost:\r\nConnection: upgrade\r\nUpgrade:\r\nUpgrade: a\r\n\r\n",
    "CONNECT": b"CONNECT /a HTTP/1.1\r\nHost: h\r\n\r\n",
    "an upgrade with a body": (
        b"POST / HTTP/1.1\r\nHost: h\r\nProxy-Connection: Upgrade\r\nUpgrade: a\r\nContent-Length: 10\r\n\r\n"
    ),
}


@pytest.mark.parametrize("data", REFUSED.values(), ids=REFUSED)
def test_what_parsers_could_read_differently_is_refused(data):
    [request] = feed(RequestReader(), data).requests
    assert (request.fault or request.check(LAYOUTS.get(request.names))).code == 400


CHUNKED = b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
TOO_LARGE = {
    "a value": (b"GET / HTTP/1.1\r\nA: ", b"a"),
    "a target": (b"GET /", b"a"),
    "blank lines": (b"", b"\r\n"),
    "a chunk extension": (CHUNKED + b"1;", b"a"),
    "a trailer": (CHUNKED + b"0\r\nA: ", b"a"),
}


@pytest.mark.parametrize(("start", "filler"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_bytes_that_yield_nothing_are_bounded(start, filler):
    [request] = feed(RequestReader(), start + filler * 2 * DIRECT_LIMIT.size).requests
    assert request.fault.code == 431


@pytest.mark.parametrize("end", [b"", b"\r\n"])
def test_headers_are_bounded_in_number(end):
    [request] = feed(RequestReader(), b"GET / HTTP/1.1\r\n" + b"A:b\r\n" * 1002 + end).requests
    assert request.fault.code == 431


def test_nothing_behind_an_upgrade_is_parsed():
    behind = b"DELETE / HTTP/1.1\r\nHost: h\r\n\r\n"
    upgrade = b"GET / HTTP/1.1\r\nHost: h\r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n"
    reader = feed(RequestReader(), upgrade + behind, [len(upgrade) + 5])
    assert ([request.method for request in reader.requests], reader.unparsed) == ([b"GET"], behind)


@given(headers, bodies, st.booleans(), st.booleans(), cuts)
def test_a_response_is_the_same_however_it_is_split(pairs, pieces, chunked, hinted, sizes):
    pairs = [pair for pair in pairs if pair[0].decode() in PASSED]
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n" * hinted
    data = hints + b"HTTP/1.1 200 OK\r\n" + lines(pairs) + framed(pieces, chunked)
    reader = ResponseReader()
    for _ in range(2):
        reader.expect(bodiless=False)
        assert not feed(reader, data[:-1], sizes).complete
        assert (feed(reader, data[-1:]).complete, reader.reusable, reader.fault) == (True, True, "")
        assert b"".join(response.head() for response in reader.interim) == hints
        framing = framed(pieces, chunked).partition(b"\r\n")[0]
        assert reader.response.head(chunked) == b"HTTP/1.1 200 OK\r\n%b%b\r\n\r\n" % (lines(pairs), framing)
        assert b"".join(reader.pieces) == b"".join(pieces)
        reader.pieces.clear()
        reader.interim.clear()


@pytest.mark.parametrize("surplus", [b"x", b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nbad"])
def test_bytes_behind_a_response_spoil_the_connection_but_not_the_response(surplus):
    reader = feed(ResponseReader(), b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok" + surplus)
    assert (reader.pieces, reader.complete, reader.reusable, reader.fault) == ([b"ok"], True, False, "")


@pytest.mark.parametrize(
    "data",
    [
        b"SSH-2.0\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\n\r\n",
        b"HTTP/1.1 101 Nameless\r\nConnection: Upgrade\r\nUpgrade:\r\nUpgrade: a\r\n\r\n",
        b"HTTP/1.1 110 Soon\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nb",
        b"HTTP/1.1 000 Nothing\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n" + LAST_CHUNK,
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"HTTP/1.1 200 OK\r\nA: " + b"a" * (2 << 20),
    ],
    ids=lambda data: data[:40].decode(),
)
def test_a_malformed_response_is_a_fault(data):
    reader = feed(ResponseReader(), data)
    assert (bool(reader.fault), reader.response) == (True, None)
