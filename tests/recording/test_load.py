"""What callers can and cannot do to the record, and to each other, through a real sidecar."""

import gzip
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from sidecar.config.memory import READ_EVENT_LIMIT
from sidecar.recording.recorder import FAILED_WRITE_BURST_BYTES, REFUSED_BURST_BYTES
from tests.recording.exchanges import PROTOBUF, envelope, message
from tests.recording.loads import (
    LARGEST_BODY,
    OMITTED,
    SMALL_ALIAS_BOMB,
    YAML,
    alias_bomb,
    compact,
    connect,
    create_at_once,
    json_of,
    serve,
)
from tests.rig.server import FLUNDERS, Response, flunder
from tests.rig.waiting import wait_until
from tests.tools.benchmark.usage import family

ORDINARY_YAML = b"kind: Flunder\nspec:\n" + b"".join(b"  key-%d: some value\n" % n for n in range(1100))


def suspend_decoder(pod):
    [decoder] = family(pod.sidecar.process.pid)[1:]
    os.kill(decoder, signal.SIGSTOP)
    return decoder


def test_a_flood_of_refused_yaml_holds_up_no_other_user_and_costs_little_log(start_pod):
    """The decoder that the flood uses is suspended, which is the worst that a flood could do to it."""
    pod = start_pod(handler=serve, policy="RequestResponse")
    assert create_at_once(pod, "eve", [alias_bomb()], YAML) == [403]
    decoder = suspend_decoder(pod)
    with ThreadPoolExecutor() as threads:
        try:
            flood = threads.submit(create_at_once, pod, "eve", [alias_bomb()] * 49, YAML)
            wait_until(lambda: len(pod.server.requests) == 50)
            created = pod.aggregator("ana").request("POST", FLUNDERS, ORDINARY_YAML, YAML)
            listed = pod.aggregator("ana").get(f"{FLUNDERS}?limit=2900")
            assert not flood.done()
        finally:
            os.kill(decoder, signal.SIGCONT)
        assert flood.result() == [403] * 49
    assert len(pod.sidecar.event_for(created)["requestObject"]["spec"]) == 1100
    assert len(listed.json()["items"]) == 2900
    refused = [
        event for event in pod.sidecar.events(stage="ResponseComplete") if event["user"]["username"] == "eve"
    ]
    assert [event["responseStatus"]["code"] for event in refused] == [403] * 50
    assert all("cannot create" in event["responseStatus"]["message"] for event in refused)
    assert len(compact(refused)) < 2 * REFUSED_BURST_BYTES + 50 * 2000
    assert any(
        event["annotations"].get(OMITTED, "").startswith("request: larger than 8 KiB, the limit for refused")
        for event in refused
    )


@pytest.mark.parametrize("code", [400, 403, 406, 500, 504])
def test_failed_requests_cost_one_user_a_bounded_part_of_the_log_whatever_their_status(start_pod, code):
    pod = start_pod(
        handler=lambda _: Response(code), policy=[{"level": "Request", "omitStages": ["RequestReceived"]}]
    )
    eve, log = pod.aggregator("eve"), pod.sidecar.log_path
    eve.request("POST", FLUNDERS, gzip.compress(json_of(19 << 20)), {"Content-Encoding": "gzip"})
    eve.request("POST", f"{FLUNDERS}?includeObject=x", SMALL_ALIAS_BOMB, YAML)
    assert log.stat().st_size < 20_000

    for _ in range(60):
        eve.request("POST", FLUNDERS, json_of(250_000))
    for _ in range(100):
        last = eve.request("PUT", f"{FLUNDERS}/{'a' * 60_000}")
    assert log.stat().st_size < FAILED_WRITE_BURST_BYTES + (2 << 20)
    assert pod.sidecar.event_for(last)["objectRef"]["name"].startswith("a" * 253)

    other = pod.aggregator("ana").request("POST", FLUNDERS, json_of(200_000))
    assert pod.sidecar.event_for(other)["requestObject"] == json.loads(json_of(200_000))


def test_a_read_does_not_wait_for_its_event_and_a_shutdown_does(start_pod):
    listed = b"items:\n" + b"- name: some value\n" * 5000
    pod = start_pod(handler=lambda _: Response(200, listed, list(YAML.items())), policy="RequestResponse")
    pod.sidecar.event_for(pod.aggregator().get(FLUNDERS))
    decoder = suspend_decoder(pod)
    try:
        reply = pod.aggregator().get(FLUNDERS)
        assert reply.body == listed
        pod.sidecar.signal(signal.SIGTERM)
        pod.sidecar.wait_for_stderr("shutting down")
    finally:
        os.kill(decoder, signal.SIGCONT)
    assert len(pod.sidecar.event_for(reply)["responseObject"]["items"]) == 5000


def test_a_reads_event_stays_under_the_limit_and_says_what_it_lacks(start_pod):
    def handler(request):
        if size := request.values("Size"):
            body = json_of(int(size[0]))
            packed = [("Content-Encoding", "gzip")] if request.values("Accept-Encoding") else []
            return Response(200, gzip.compress(body) if packed else body, packed)
        return serve(request)

    pod = start_pod(handler=handler, policy="RequestResponse")
    reader = pod.aggregator()

    def read(size, **headers):
        event = pod.sidecar.event_for(reader.get(FLUNDERS, {"Size": str(size), **headers}))
        assert ("responseObject" in event) != (OMITTED in event["annotations"])
        return event["annotations"].get(OMITTED)

    assert read(READ_EVENT_LIMIT - 4000) is None
    assert read(READ_EVENT_LIMIT - 100).startswith("response: the event would be larger than 256 KiB")
    assert read(3_000_000) == "response: larger than 256 KiB, the limit for reads (3000000 bytes were sent)"
    assert read(3_000_000, **{"Accept-Encoding": "gzip"}).startswith("response: larger than 256 KiB")
    assert max(map(len, pod.sidecar.log_path.read_bytes().splitlines())) < READ_EVENT_LIMIT
    assert pod.sidecar.metric("audit_sidecar_bodies_omitted_total") == 3

    written = pod.sidecar.event_for(reader.request("POST", FLUNDERS, json_of(1_000_000)))
    assert written["requestObject"] == written["responseObject"] == json.loads(json_of(1_000_000))


def test_an_operator_can_raise_the_limit_for_reads(start_pod):
    pod = start_pod("--audit-read-event-limit=4Mi", handler=serve, policy="RequestResponse")
    reply = pod.aggregator().get(f"{FLUNDERS}?limit=2900")
    assert pod.sidecar.event_for(reply)["responseObject"] == reply.json()


def test_a_write_with_neither_body_in_full_is_counted_apart(start_pod):
    pod = start_pod(handler=serve)
    opaque = envelope("Flunder", (1, message((1, "a"))), (2, "spec")).data
    reply = pod.aggregator().request("POST", FLUNDERS, opaque, {"Content-Type": PROTOBUF.decode()})
    assert "audit-sidecar/content-missing" in pod.sidecar.event_for(reply)["annotations"]
    pod.aggregator().request("POST", FLUNDERS, flunder())
    assert pod.sidecar.metric("audit_sidecar_writes_missing_content_total") == 1


def whole_writes(pod, body):
    """How many events hold `body` twice. The log is too large to parse."""
    files = Path(pod.sidecar.log_path).parent.glob("audit*.log")
    return sum(line.count(body) == 2 for path in files for line in path.open("rb"))


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["HTTP/1.1", "HTTP/2"])
def test_two_hundred_of_the_largest_writes_at_once_are_all_whole(start_pod, protocol):
    pod = start_pod("--audit-log-maxsize=2000", handler=serve)
    body = json_of(LARGEST_BODY)
    try:
        assert create_at_once(pod, "ana", [body] * 200, protocol=protocol) == [201] * 200
        assert pod.sidecar.stop() == 0
        assert whole_writes(pod, body) == 200
    finally:
        pod.sidecar.log_path.unlink()


@pytest.mark.slow
def test_senders_that_stall_hold_up_nobody_and_write_nothing_unrecorded(start_pod):
    pod = start_pod(handler=serve)
    body = json_of(LARGEST_BODY)

    def stall(client):
        headers = [*client.headers, ("Content-Length", str(len(body)))]
        client.connection.request("POST", FLUNDERS, body[:-1], dict(headers))

    with ExitStack() as stack, ThreadPoolExecutor(30) as threads:
        stalled = [stack.enter_context(connect(pod, "ana")) for _ in range(30)]
        list(threads.map(stall, stalled))
        assert create_at_once(pod, "ana", [body] * 10) == [201] * 10
        codes = [event["responseStatus"]["code"] for event in pod.sidecar.events(stage="ResponseComplete")]
    assert codes.count(201) == len(pod.server.requests) == whole_writes(pod, body) == 10
    assert set(codes) == {201, 429}
