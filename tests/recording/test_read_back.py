"""Writes whose bodies do not show what was stored: read-backs, unknown outcomes, and proxies."""

import json
import threading

import pytest

from sidecar.http.refusals import UNREACHABLE
from tests.recording.exchanges import (
    CARTS,
    HIDDEN,
    PROTOBUF,
    cart,
    envelope,
    failure,
    message,
    stored,
)
from tests.rig.server import Response

ONE = f"{CARTS}/c-1"
OBJECT = stored({"image": "evil.example/miner:9", "password": "hunter2"})
RECORDED = stored({"image": "evil.example/miner:9", "password": HIDDEN})
IN_PROTOBUF = [("Content-Type", PROTOBUF.decode()), ("Accept", PROTOBUF.decode())]
METADATA_ALONE = {"kind": "PartialObjectMetadata", "metadata": OBJECT["metadata"]}
MEMBER = "/apis/cluster.karmada.io/v1alpha1/clusters/one/proxy"


def in_protobuf(name="c-1"):
    return envelope("Cart", (1, message((1, name), (5, "u-1"), (6, "7"))), (2, "opaque")).data


@pytest.fixture
def pod(start_pod):
    return start_pod(policy="RequestResponse")


def write(pod, answer, read, method="POST", target=CARTS, body=None, headers=()):
    """The reply, the event's annotations, the event, and the GETs that the server got."""
    pod.server.handler = lambda request: read(request) if request.method == "GET" else answer
    del pod.server.requests[:]
    reply = pod.aggregator("ana", ["team"]).request(method, target, body or cart(name="c-1"), headers)
    event = pod.sidecar.event_for(reply)
    notes = {key.removeprefix("audit-sidecar/"): value for key, value in event["annotations"].items()}
    return reply, notes, event, [each for each in pod.server.requests if each.method == "GET"]


def found(_):
    return Response(200, OBJECT)


def test_protobuf_both_ways_is_read_back_as_the_same_caller_and_only_the_event_gets_it(pod):
    answer, headers = (
        Response(201, in_protobuf(), IN_PROTOBUF[:1]),
        [*IN_PROTOBUF, ("Impersonate-User", "bob")],
    )
    reply, notes, event, [get] = write(pod, answer, found, body=in_protobuf(), headers=headers)
    assert (reply.status, reply.body) == (201, in_protobuf())
    assert (notes["read-back"], event["responseObject"]) == ("same-version", RECORDED)
    assert "fingerprints" in notes
    assert "content-missing" not in notes
    sent = {
        name: get.values(name) for name in ("X-Remote-User", "X-Remote-Group", "Impersonate-User", "Accept")
    }
    assert (get.target, get.body) == (ONE, b"")
    assert list(sent.values()) == [["ana"], ["team", "system:authenticated"], ["bob"], ["application/json"]]


def test_a_patch_that_asks_for_metadata_alone_is_read_back_even_if_the_object_is_large(pod):
    large = stored({"env": [{"name": "MODE", "value": "evil"}], "filler": ["some words"] * 50_000})
    patch = [{"op": "replace", "path": "/spec/env/0/value", "value": "evil"}]
    answer = Response(200, METADATA_ALONE)
    _, notes, event, _ = write(pod, answer, lambda _: Response(200, large), "PATCH", ONE, patch)
    assert (notes["read-back"], event["requestObject"], event["responseObject"]) == (
        "same-version",
        patch,
        large,
    )


@pytest.mark.parametrize(
    ("read", "verdict"),
    [
        (lambda _: Response(403, failure("may not get")), "failed"),
        (lambda _: Response(404, failure("gone")), "not-found"),
        (
            lambda request: request.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"),
            "failed",
        ),
    ],
)
def test_a_read_back_that_fails_leaves_the_event_as_it_was(pod, read, verdict):
    reply, notes, event, _ = write(pod, Response(200, METADATA_ALONE), read, "PUT", ONE)
    assert (reply.json(), event["responseObject"]) == (METADATA_ALONE, METADATA_ALONE)
    assert notes["read-back"] == verdict


def test_a_read_back_that_hangs_does_not_hold_up_the_write(pod):
    answered = threading.Event()
    reply, notes, _, _ = write(pod, Response(200, METADATA_ALONE), lambda _: answered.wait(30) and found(_))
    answered.set()
    assert (reply.status, notes["read-back"]) == (200, "failed")


def test_no_other_write_is_read_back(pod):
    for answer, method, target, body in (
        (Response(201, OBJECT), "POST", CARTS, None),
        (Response(200, METADATA_ALONE), "PUT", f"{ONE}/status", None),
        (Response(200, METADATA_ALONE), "PUT", f"{ONE}?dryRun=All", None),
        (Response(200, METADATA_ALONE), "DELETE", ONE, None),
        (Response(403, failure("no")), "POST", CARTS, None),
        (Response(409, failure("conflict")), "PUT", ONE, OBJECT),
        (Response(504, failure("timeout")), "POST", CARTS, cart(generateName="c-")),
        (Response(504, failure("timeout")), "POST", CARTS, cart(name="../../b/secrets/x")),
        (Response(504, failure("timeout")), "POST", CARTS, cart(name="..")),
    ):
        assert write(pod, answer, found, method, target, body)[3] == []


def test_a_name_from_the_body_cannot_add_to_the_request(pod):
    name = "a?watch=1 HTTP\r\nX-Remote-User: admin"
    [get] = write(pod, Response(504, failure("timeout")), found, body=cart(name=name))[3]
    assert (get.values("X-Remote-User"), "?" in get.target) == (["ana"], False)


@pytest.mark.parametrize(
    ("code", "query"), [(500, ""), (504, "?timeout=3ms"), (406, ""), (400, "?includeObject=x")]
)
def test_a_write_that_may_have_been_stored_says_so_and_is_read_back(pod, code, query):
    _, notes, event, _ = write(pod, Response(code, failure("no answer")), found, target=CARTS + query)
    assert notes["outcome-unknown"]
    assert (notes["read-back"], event["responseObject"]) == ("unknown-version", RECORDED)
    assert (event["responseStatus"]["code"], event["responseStatus"]["message"]) == (code, "no answer")


def test_the_status_of_a_timeout_is_not_taken_for_the_object(pod):
    without_kind = Response(504, {"metadata": {}, "status": "Failure", "reason": "Timeout", "code": 504})
    assert write(pod, without_kind, found)[2]["responseObject"] == RECORDED


def test_a_write_that_was_refused_or_never_sent_has_a_known_outcome(pod):
    for code in 400, 403, 409:
        assert "outcome-unknown" not in write(pod, Response(code, failure("no")), found)[1]
    pod.server.stop()
    pod.sidecar.restart()
    reply, notes, _, _ = write(pod, None, found)
    assert reply.status == 503
    assert not notes.keys() & {"outcome-unknown", "read-back"}
    assert notes["never-sent"] == "true"


def test_a_server_that_repeats_the_sidecars_refusal_may_have_stored_the_write(pod):
    answer = Response(503, UNREACHABLE.status, [("Content-Type", "application/json")])
    notes = write(pod, answer, found)[1]
    assert notes.keys() & {"outcome-unknown", "never-sent"} == {"outcome-unknown"}


@pytest.mark.parametrize("prefix", ["", "/direct", "/https/member.example:6443"])
def test_a_write_through_a_proxy_has_its_bodies_and_a_secret_loses_its_data(pod, prefix):
    patch, secret = (
        {"data": {"a": "aHVudGVyMg=="}},
        {"metadata": {"name": "db"}, "data": {"a": "aHVudGVyMg=="}},
    )
    answer = Response(200, iter([json.dumps(secret).encode()]), [("Content-Type", "application/json")])
    target = f"{MEMBER}{prefix}/api/v1/namespaces/a/secrets/db"
    _, notes, event, _ = write(pod, answer, found, "PATCH", target, patch)
    assert event["requestObject"] == {"data": {"a": HIDDEN}}
    assert event["responseObject"] == secret | {"data": {"a": HIDDEN}}
    assert (event["objectRef"]["name"], "content-hidden" in notes) == ("one", False)

    other = target.replace("secrets/db", "secrets/../configmaps/db")
    assert write(pod, Response(200, secret), found, "PATCH", other, patch)[2]["requestObject"] == patch


def test_a_proxied_body_that_is_no_object_is_marked_and_a_read_or_a_stream_has_none(pod):
    _, notes, _, _ = write(pod, Response(200, b"done"), found, target=f"{MEMBER}/run", body=b"a=b")
    assert "content-missing" in notes
    grpc = [("Content-Type", "application/grpc")]
    _, notes, stream, _ = write(pod, Response(200, b"\0", grpc), found, "POST", f"{MEMBER}/a", b"\0", grpc)
    read = pod.sidecar.event_for(pod.aggregator().get(f"{MEMBER}/api/v1/pods"))
    assert not (stream.keys() | read.keys()) & {"requestObject", "responseObject"}
    assert "body-omitted" not in notes
