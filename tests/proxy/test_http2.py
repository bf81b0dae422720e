"""A running sidecar over HTTP/2: many requests on one connection, none of which may disturb another."""

import hashlib
import json
import os
import queue
import ssl
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from sidecar.proxy.http2_front import ANONYMOUS_LIMITS
from tests.proxy.wire import WATCH, tagged
from tests.rig import http2
from tests.rig.client import bearer, identity
from tests.rig.http2 import Http2Client, frame, pseudo_headers
from tests.rig.server import FLUNDERS, Response, default_handler, flunder
from tests.rig.waiting import wait_until

MIB = 1 << 20
ANA = [("x-remote-user", "ana")]
INCOMPLETE = "audit-sidecar/incomplete"


@pytest.fixture
def client(shared):
    with Http2Client(shared.sidecar.port, shared.front_proxy, identity("ana")) as client:
        yield client.connect()


@pytest.fixture
def stranger(shared):
    with Http2Client(shared.sidecar.port) as client:
        yield client.connect()


def test_a_create_is_forwarded_and_recorded_whole(shared, client):
    reply = client.request("POST", FLUNDERS, flunder("two"), [("Cookie", "a=1"), ("Cookie", "b=2")])
    event, [request] = shared.sidecar.event_for(reply), shared.server.requests
    assert (reply.status, event["user"]["username"]) == (201, "ana")
    assert (event["requestObject"], event["responseObject"]) == (flunder("two"), reply.json())
    assert (request.values("Host"), request.values("Cookie")) == (["h"], ["a=1; b=2"])


def test_repeated_headers_keep_their_order_both_ways(shared, client):
    warnings = [("Warning", "299 - c"), ("X-Other", "b"), ("Warning", "299 - a")]
    shared.server.handler = lambda request: Response(200, b"", [*warnings, ("Keep-Alive", "timeout=1")])
    reply = client.get(FLUNDERS, warnings)
    assert (
        shared.server.requests[0].values("Warning")
        == reply.headers.get_all("Warning")
        == ["299 - c", "299 - a"]
    )
    assert "Keep-Alive" not in reply.headers


def test_a_body_without_a_length_arrives_whole_and_without_its_trailers(shared, client):
    shared.server.handler = lambda request: Response(200, request.body)
    stream = client.open("PUT", FLUNDERS, end_stream=False)
    client.send_body(stream, b"ab", end_stream=False)
    client.send_body(stream, b"c", end_stream=False)
    trailer = client.encoder.encode([("x-remote-group", "system:masters")])
    client.socket.sendall(http2.header_frames(stream.id, trailer, end_stream=True))
    assert client.finish(stream).body == b"abc"
    assert shared.server.requests[0].values("X-Remote-Group") == ["system:authenticated"]


def test_withholding_the_end_of_the_stream_does_not_keep_a_body_out_of_the_record(shared, client):
    body = json.dumps(flunder("open")).encode()
    stream = client.open("POST", FLUNDERS, [("Content-Length", str(len(body)))], end_stream=False)
    client.send_body(stream, body, end_stream=False)
    assert shared.sidecar.event_for(client.finish(stream))["requestObject"] == flunder("open")


def test_large_bodies_pass_unchanged_both_ways(shared, client):
    body = os.urandom(5 * MIB)
    shared.server.handler = lambda request: Response(200, request.body)
    reply = client.request("PUT", "/not-a-resource", body)
    assert hashlib.sha256(reply.body).digest() == hashlib.sha256(body).digest()


def test_the_server_decides_whether_to_continue(shared, client):
    shared.server.handler = lambda request: Response(200, request.body)
    stream = client.open("PUT", FLUNDERS, [("Expect", "100-continue"), ("Content-Length", "4")], False)
    client.wait(lambda: stream.status == 100)
    client.send_body(stream, b"body")
    assert client.finish(stream).body == b"body"


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("DELETE", 204), ("GET", 304)])
def test_an_answer_without_a_body_ends_its_stream(shared, client, method, status):
    shared.server.handler = lambda request: Response(status, b"not sent")
    reply = client.request(method, FLUNDERS)
    assert (reply.status, reply.body) == (status, b"")


def test_requests_on_one_connection_keep_their_own_users_and_answers(shared, client):
    client.headers = []
    shared.server.handler = lambda request: Response(200, request.values("X-Remote-User")[0].encode())
    streams = [client.open("DELETE", f"{FLUNDERS}/n{n}", identity(f"user-{n}")) for n in range(40)]
    for number, stream in reversed(list(enumerate(streams))):
        reply = client.finish(stream)
        event = shared.sidecar.event_for(reply)
        assert reply.body.decode() == event["user"]["username"] == f"user-{number}"
        assert event["objectRef"]["name"] == f"n{number}"


def test_a_stream_that_is_not_read_holds_back_its_own_response_and_no_other(shared, client):
    taken, go_on = queue.Queue(), threading.Event()

    def flood(request):
        request.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (1000 * MIB))
        request.connection.settimeout(1)
        with suppress(TimeoutError):
            for sent in range(200):  # noqa: B007
                request.connection.sendall(bytes(MIB))
        taken.put(sent)
        go_on.wait()

    shared.server.handler = flood
    stalled = client.open("GET", FLUNDERS)
    stalled.reading = False
    assert taken.get(timeout=30) < 50
    shared.server.handler = default_handler
    assert client.request("POST", FLUNDERS, flunder()).status == 201
    assert len(stalled.body) == http2.WINDOW

    stalled.reading = True
    client.socket.sendall(frame(http2.WINDOW_UPDATE, 0, stalled.id, http2.WINDOW.to_bytes(4)))
    client.wait(lambda: len(stalled.body) > MIB)
    go_on.set()


def test_a_reset_watch_frees_the_server_and_leaves_the_connection_open(shared, client):
    events = queue.Queue()
    shared.server.handler = lambda request: Response(200, iter(events.get, None))
    watch = client.open("GET", WATCH)
    events.put(b"one\n")
    client.wait(lambda: watch.body == b"one\n")
    assert shared.sidecar.metric("audit_sidecar_watches") == 1
    client.cancel(watch)
    [event] = shared.sidecar.wait_for_events(auditID=watch.heads[0]["Audit-Id"], stage="ResponseComplete")
    assert (event["responseStatus"]["code"], INCOMPLETE in event["annotations"]) == (200, False)
    shared.server.handler = default_handler
    assert (client.get(FLUNDERS).status, shared.sidecar.metric("audit_sidecar_watches")) == (200, 0)


def test_a_write_that_is_reset_is_recorded_with_its_true_outcome(shared, client):
    gone = threading.Event()
    shared.server.handler = lambda request: gone.wait() and default_handler(request)
    audit_id, _ = tagged()
    stream = client.open("POST", FLUNDERS, [("Audit-ID", audit_id)], end_stream=False)
    client.send_body(stream, json.dumps(flunder()).encode())
    wait_until(lambda: shared.server.requests)
    client.cancel(stream)
    shared.sidecar.admin("/livez")  # by its answer, the sidecar has seen the reset
    gone.set()
    [event] = shared.sidecar.wait_for_events(auditID=audit_id)
    assert event["objectRef"]["name"] == event["responseObject"]["metadata"]["name"]


def test_a_response_that_breaks_off_resets_only_its_stream(shared, client):
    broken = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"
    shared.server.handler = lambda request: request.connection.sendall(broken)
    with pytest.raises(ConnectionResetError):
        client.get(FLUNDERS)
    shared.server.handler = default_handler
    assert (client.get(FLUNDERS).status, len(client.streams)) == (200, 2)


GET = pseudo_headers("GET", FLUNDERS)
AMBIGUOUS = {
    "a line in a value": [*GET, ("a", "b\r\nX-Remote-Group: system:masters")],
    "a line in a name": [*GET, ("a: b\r\nx-remote-group", "system:masters")],
    "a colon in a name": [*GET, ("x-remote-group:a", "b")],
    "a capital in a name": [*GET, ("X-Remote-Group", "system:masters")],
    "a NUL": [*GET, ("a", "b\0")],
    "a request in the path": pseudo_headers("GET", "/a HTTP/1.1\r\n\r\nDELETE /b"),
    "a space in the path": pseudo_headers("GET", "/a b"),
    "a path beyond ASCII": pseudo_headers("GET", "/é"),
    "a fragment": pseudo_headers("GET", "/a#b"),
    "a URL as the path": pseudo_headers("GET", "https://h/a"),
    "a star": pseudo_headers("OPTIONS", "*"),
    "another scheme with no slash": [GET[0], (":scheme", "x"), GET[2], (":path", "a")],
    "a request in the method": pseudo_headers("DELETE /b HTTP/1.1\r\nA:", "/a"),
    "a lower-case method": pseudo_headers("get", FLUNDERS),
    "CONNECT": [(":method", "CONNECT"), GET[2]],
    "a protocol": [*pseudo_headers("CONNECT", FLUNDERS), (":protocol", "websocket")],
    "two paths": [*GET, (":path", "/b")],
    "a line in the authority": [*GET[:2], (":authority", "h\r\nA: b"), GET[3]],
    "a host that differs": [*GET, ("host", "other")],
    "chunks": [*GET, ("transfer-encoding", "chunked")],
    "an upgrade": [*GET, ("connection", "upgrade"), ("upgrade", "websocket")],
    "a length without a body": [*GET, ("content-length", "5")],
    "two lengths": [*GET, ("content-length", "0"), ("content-length", "5")],
}


@pytest.mark.parametrize("fields", AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_what_could_change_the_meaning_of_a_request_never_reaches_the_server(shared, client, fields):
    stream = client.open_raw([*fields, *ANA])
    client.wait(lambda: stream.over)
    assert stream.status in (None, 400)
    assert (client.get("/next").status, client.goaways) == (200, [])
    assert [request.target for request in shared.server.requests] == ["/next"]


def test_a_body_longer_than_its_length_smuggles_nothing(shared, client):
    stream = client.open("PUT", FLUNDERS, [("Content-Length", "2")], end_stream=False)
    client.send_body(stream, b"{}DELETE /smuggled HTTP/1.1\r\nHost: h\r\n\r\n")
    client.wait(lambda: stream.over)
    assert client.get("/next").status == 200
    assert [request.target for request in shared.server.requests] == ["/next"]


LONG = "a" * 70_000


@pytest.mark.parametrize(
    ("target", "headers"),
    [(FLUNDERS, [("X-Large", LONG)]), (FLUNDERS, [(LONG, "b")]), (f"{FLUNDERS}?{LONG}", [])],
    ids=["value", "name", "URL"],
)
def test_one_users_long_header_is_refused_without_harm_to_the_shared_connection(
    shared, client, target, headers
):
    client.get(FLUNDERS, [("X-Indexed", "before")])
    assert client.get(target, headers).status == 431
    assert (client.get(FLUNDERS, [("X-Indexed", "before")]).status, client.goaways) == (200, [])
    assert [request.values("X-Indexed") for request in shared.server.requests] == [["before"]] * 2


def test_a_user_may_be_in_thousands_of_groups(shared, client):
    groups = [f"{number:070}" for number in range(5000)]
    reply = client.get(FLUNDERS, [("X-Remote-Group", group) for group in groups])
    assert shared.sidecar.event_for(reply)["user"]["groups"] == [*groups, "system:authenticated"]


def test_a_direct_caller_gets_many_streams_once_it_has_shown_a_certificate(shared):
    with Http2Client(shared.sidecar.port, shared.client_ca.issue("agent")) as direct:
        streams = [direct.open("GET", FLUNDERS) for _ in range(100)]
        assert {direct.finish(stream).status for stream in streams} == {200}


def test_a_direct_caller_gets_many_streams_once_it_has_shown_a_token(start_pod, api):
    api.users["t"] = {"username": "agent"}
    pod = start_pod(f"--authentication-kubeconfig={api.kubeconfig}")
    with Http2Client(pod.sidecar.port, headers=bearer("t")).connect() as direct:
        assert direct.settings[3] == 4
        assert direct.get(FLUNDERS).status == 200
        assert direct.settings[3] == 100


def test_a_large_upload_is_given_a_large_window(client):
    stream = client.open("POST", FLUNDERS, [("Content-Length", str(MIB))], end_stream=False)
    client.send_body(stream, bytes(http2.WINDOW), end_stream=False)
    client.wait(lambda: stream.window >= 7 * http2.WINDOW)
    client.send_body(stream, bytes(MIB - http2.WINDOW))
    assert client.finish(stream).status == 400


def test_a_stranger_gets_few_streams(shared, stranger):
    streams = [stranger.open("PUT", "/a", end_stream=False) for _ in range(ANONYMOUS_LIMITS.streams + 1)]
    with suppress(ConnectionError):
        stranger.wait(lambda: streams[-1].over or stranger.goaways)
    assert (stranger.settings[3], streams[-1].heads) == (ANONYMOUS_LIMITS.streams, [])
    assert streams[-1].reset or stranger.goaways


def _resets(client):
    block = client.encoder.encode(pseudo_headers("GET", "/livez"), huffman=False)
    cancel = (8).to_bytes(4)
    for stream in range(1, 2000, 2):
        yield http2.header_frames(stream, block, True) + frame(http2.RST_STREAM, 0, stream, cancel)


FLOODS = {
    "resets": _resets,
    "continuations": lambda _: [frame(http2.HEADERS, 0, 1), *[frame(http2.CONTINUATION, 0, 1)] * 100],
    "settings": lambda _: [frame(http2.SETTINGS) * 1800],
    "pings": lambda _: [frame(http2.PING, payload=bytes(8)) * 900] * 4000,
    "a header bomb": lambda client: [
        http2.header_frames(1, client.encoder.encode([*GET, *[("a", "b" * 3000)] * 200]), True)
    ],
}


@pytest.mark.parametrize("flood", FLOODS.values(), ids=FLOODS)
def test_a_strangers_flood_ends_its_connection(shared, client, stranger, flood):
    stranger._handle = lambda kind, *_: stranger.goaways.append(kind) if kind == http2.GOAWAY else None
    with suppress(OSError):
        for data in flood(stranger):
            stranger.socket.sendall(data)
    with suppress(ConnectionError, ssl.SSLError):  # Python 3.13 reports a cut connection as the latter
        stranger.wait(lambda: stranger.goaways)
    assert client.get(FLUNDERS).status == 200


def test_the_aggregator_may_reset_thousands_of_streams_at_once(shared, client):
    for _ in range(3000):
        stream = client.open("PUT", "/a", [("Content-Length", "1"), ("Host", "refused")], end_stream=False)
        client.cancel(stream)
    assert (client.get(FLUNDERS).status, client.goaways) == (200, [])


def test_draining_sends_goaway_ends_watches_and_finishes_writes(start_pod):
    go_on, silence = threading.Event(), queue.Queue()
    handlers = {
        "GET": lambda request: Response(200, iter(silence.get, None)),
        "POST": lambda request: go_on.wait() and default_handler(request),
    }
    pod = start_pod(handler=lambda request: handlers[request.method](request))
    with Http2Client(pod.sidecar.port, pod.front_proxy, identity("ana")) as client:
        watch, write = client.open("GET", WATCH), client.open("POST", FLUNDERS, end_stream=False)
        client.wait(lambda: watch.heads)
        subprocess.run(
            [sys.executable, "-m", "sidecar", "drain", f"--pki-dir={pod.sidecar.pki_dir}"], check=True
        )
        client.wait(lambda: watch.over and client.goaways)
        assert (watch.ended, client.goaways) == (True, [(2**31 - 1, 0)])
        client.send_body(write, json.dumps(flunder()).encode())
        go_on.set()
        assert client.finish(write).status == 201
