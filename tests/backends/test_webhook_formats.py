import json

import pytest
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.testing import MemoryReactorClock

from sidecar.audit.event_line import encode_line
from sidecar.backends.webhook.client import WebhookClient
from sidecar.backends.webhook.destinations import FromKubeconfig
from sidecar.backends.webhook.formats import EventListFormat, OtlpFormat
from sidecar.backends.webhook.setup import parse_headers
from sidecar.config.reloading import Reloading
from sidecar.kube.kubeconfig import load_kubeconfig
from sidecar.support.errors import ConfigError
from tests.rig.receiver import Receiver
from tests.rig.sinks import event, numbers


def creates(events):
    return numbers(each for each in events if each["verb"] == "create")


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def send(rig, receiver, tmp_path):
    def send(format, events, *flags):
        kubeconfig = receiver.write_kubeconfig(tmp_path)
        backends = rig.build(
            f"--audit-webhook-config-file={kubeconfig}", f"--audit-webhook-format={format}", *flags
        )
        for each in events:
            backends.record(each)
        return backends

    return send


@pytest.mark.parametrize("format", ["eventlist", "ndjson", "otlp"])
def test_every_format_delivers_whole_events_in_order(rig, receiver, send, format):
    events = [event(n, padding=50_000, user_agent='é"\\\u2028') for n in range(9)]
    rig.close(send(format, events))
    assert creates(receiver.events) == list(range(9))
    assert {each["userAgent"] for each in receiver.events if "userAgent" in each} == {'é"\\\u2028'}


def test_an_otlp_record_has_the_line_its_time_and_what_to_search_by():
    line = encode_line(event(1))
    request = json.loads(b"".join(OtlpFormat().encode(line + b'{"user":7}\n').pieces))
    record, odd = request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    assert record["body"]["stringValue"].encode() + b"\n" == line
    assert record["timeUnixNano"] == "1772600767090000000"
    assert {"key": "user.name", "value": {"stringValue": "ana"}} in record["attributes"]
    assert (odd["body"], odd["timeUnixNano"]) == ({"stringValue": '{"user":7}'}, "0")


@pytest.mark.parametrize(("format", "path", "target"), [("otlp", "", "/v1/logs"), ("ndjson", "/in/", "/in/")])
def test_only_an_event_list_gets_kube_apiservers_query(rig, receiver, send, format, path, target):
    receiver.url = f"http://127.0.0.1:{receiver.port}{path}"
    rig.close(send(format, [event()]))
    assert receiver.posts[0].target == target


@pytest.mark.parametrize("count", [2, "2"])
def test_a_partial_success_is_counted_and_not_sent_again(rig, receiver, send, caplog, count):
    answers = [
        (
            200,
            {},
            json.dumps({"partialSuccess": {"rejectedLogRecords": count, "errorMessage": "old"}}).encode(),
        )
    ]
    receiver.answer = lambda post: answers.pop() if answers else 200
    rig.close(send("otlp", map(event, range(5))))
    assert (creates(receiver.events), rig.lost("webhook")) == (list(range(5)), 2)
    assert "'old'" in caplog.text


@pytest.mark.parametrize(
    ("format", "status", "given_up"),
    [
        ("otlp", 500, True),
        ("otlp", 400, True),
        ("otlp", 503, False),
        ("otlp", 429, False),
        ("ndjson", 500, False),
    ],
)
def test_which_answers_about_one_event_are_final(rig, receiver, send, format, status, given_up):
    receiver.answer = lambda post: status if 1 in creates(post.events) and len(receiver.posts) < 20 else 200
    send(format, map(event, range(3)))
    rig.run_until(lambda: 2 in creates(receiver.events), speed=1000)
    assert creates(receiver.events) == ([0, 2] if given_up else [0, 1, 2])


@pytest.mark.parametrize(("format", "status"), [("otlp", 401), ("otlp", 404), ("otlp", 400), ("ndjson", 400)])
def test_a_receiver_that_refuses_everything_loses_nothing(rig, receiver, send, format, status):
    receiver.answer = lambda post: status if len(receiver.posts) <= 24 else 200
    send(format, map(event, range(3)))
    rig.run_until(lambda: 2 in creates(receiver.events), speed=1000)
    assert (creates(receiver.events), rig.lost("webhook")) == ([0, 1, 2], 0)


def test_one_bad_event_does_not_block_a_receiver_that_refuses_empty_bodies(rig, receiver, send):
    receiver.answer = lambda post: 400 if not post.body or b'"audit-1"' in post.body else 200
    rig.close(send("ndjson", map(event, range(3))))
    assert (creates(receiver.events), rig.lost("webhook")) == ([0, 2], 1)


def test_ndjson_goes_as_plain_json_to_a_receiver_that_knows_no_other_type(rig, receiver, send):
    receiver.answer = lambda post: 200 if post.headers["Content-Type"] == "application/json" else 400
    rig.close(send("ndjson", map(event, range(3)), "--audit-webhook-batch-max-size=1"))
    assert creates(receiver.events) == [0, 1, 2]
    assert [post.headers["Content-Type"] for post in receiver.posts].count("application/x-ndjson") == 1


def test_headers_come_from_a_file_and_follow_it(rig, receiver, send, tmp_path):
    file = tmp_path / "headers"
    file.write_bytes(b"\xef\xbb\xbf# Splunk\r\n\r\nAuthorization: Splunk one \r\nDD-API-KEY:a:b#c\r\n")
    backends = send("ndjson", [event(0)], f"--audit-webhook-headers-file={file}")
    rig.run_until(lambda: receiver.events)
    assert (receiver.posts[0].headers["Authorization"], receiver.posts[0].headers["DD-API-KEY"]) == (
        "Splunk one",
        "a:b#c",
    )
    file.write_text("authorization: Splunk two")
    rig.run_until(
        lambda: backends.record(event(1)) and receiver.posts[-1].headers["Authorization"] == "Splunk two",
        speed=20,
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("s3cret", "line 1: expected"),
        ("A: b\nKey: s3cret\rB: c", "line 2: expected"),
        ("# a comment\rKey: s3cret\r", "line 1: expected lines that end with LF or CRLF"),
        ("Key: s3creté", "in ASCII"),
        ("Content-Length: 1", "cannot be set"),
        ("Key: s3cret\nkey: 2", "given twice"),
    ],
)
def test_a_bad_header_is_refused_without_being_quoted(text, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        parse_headers(text.encode(), "headers")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("written", "meant"),
    [('"Splunk x"', b"Splunk x"), ("'Splunk x'", b"Splunk x"), ('"a", "b"', b'"a", "b"')],
)
def test_quotes_around_a_whole_value_are_not_sent(written, meant):
    assert parse_headers(f"Key: {written}".encode(), "headers") == {b"key": meant}


@pytest.mark.parametrize("everything", [True, False], ids=["an outage", "one event"])
def test_the_receivers_reason_is_logged_bounded_escaped_and_without_our_key(
    rig, receiver, send, tmp_path, caplog, everything
):
    (file := tmp_path / "headers").write_text("Authorization: Splunk s3cret")
    refusal = 400, {}, b"no index for s3cret\r\nERROR \x1b[2J\xff" + b"x" * 50_000
    receiver.answer = lambda post: refusal if everything or post.events else 200
    send("eventlist", [event(0)], f"--audit-webhook-headers-file={file}")
    rig.run_until(lambda: "answered 400" in caplog.text)
    said = next(message for message in caplog.messages if "answered 400" in message)
    assert "Bad Request: 'no index for [REDACTED] ERROR \\x1b[2J" in said
    assert said.isprintable()
    assert len(said) < 500


class ReactorWithSilentDns(MemoryReactorClock):
    def callFromThread(self, *_):
        """The lookup's answer never arrives."""


def test_a_post_that_is_looking_up_a_name_can_be_cancelled_or_time_out(tmp_path):
    (tmp_path / "config").write_text("clusters: [{cluster: {server: 'http://localhost'}}]")
    reactor, outcomes = ReactorWithSilentDns(), []
    source = FromKubeconfig(load_kubeconfig(tmp_path / "config"))
    client = WebhookClient(reactor, source, EventListFormat(), Reloading("headers", [], dict))
    Deferred.fromCoroutine(client.post(b"")).addBoth(outcomes.append).cancel()
    Deferred.fromCoroutine(client.post(b"")).addBoth(outcomes.append)
    reactor.advance(30)
    assert outcomes[0].type is CancelledError
    assert outcomes[1].timed_out
    assert reactor.getDelayedCalls() == []
