import time
import tracemalloc

import pytest

from sidecar.audit.event_line import encode_line
from sidecar.support.clock import now
from tests.rig.receiver import HANG, HANG_UP
from tests.rig.sinks import admit, event, no_room_past, numbers, record_write

MIB = 1 << 20


@pytest.fixture
def start(rig, receiver, tmp_path):
    """Takes flags without their `--audit-webhook-`."""

    def start(*flags):
        given = [f"config-file={receiver.write_kubeconfig(tmp_path)}", f"spool-dir={tmp_path}/spool", *flags]
        return rig.build(*(f"--audit-webhook-{flag}" for flag in given))

    return start


@pytest.fixture
def dead_letters(tmp_path):
    return lambda: b"".join(path.read_bytes() for path in sorted(tmp_path.glob("spool/dead-letters*")))


def record(rig, backends, which, padding=0):
    rig.record(backends, *(event(number, padding) for number in which))


def drained(rig):
    return lambda: rig.metric("audit_sidecar_spool_events") == 0


def test_a_post_is_what_kube_apiserver_would_send(rig, receiver, start):
    receiver.url += "/"
    record(rig, start(), [0, 1])
    rig.run_until(drained(rig))
    [post] = receiver.posts
    assert post.target == "/audit?timeout=30s"
    assert post.headers["Content-Type"] == "application/json"
    items = b",".join(encode_line(event(number)).rstrip() for number in (0, 1))
    assert (
        post.body == b'{"kind":"EventList","apiVersion":"audit.k8s.io/v1","metadata":{},"items":[%s]}' % items
    )


def test_a_batch_leaves_when_it_is_full_or_has_waited(rig, receiver, start):
    backends = start("batch-max-size=3", "batch-max-wait=1h")
    record(rig, backends, [0, 1, 2])
    rig.run_until(drained(rig))
    record(rig, backends, [3])
    rig.skip(3500)
    record(rig, backends, [4])
    rig.skip(101)
    rig.run_until(drained(rig))
    assert [numbers(post.events) for post in receiver.posts] == [[0, 1, 2], [3, 4]]


def test_a_pasted_rate_turns_the_throttle_on(rig, receiver, start):
    began = rig.reactor.seconds()
    record(rig, start("batch-max-size=1", "batch-throttle-qps=0.01", "batch-throttle-burst=2"), range(3))
    rig.run_until(lambda: rig.metric("audit_sidecar_spool_events") == 1)
    rig.skip(60)
    assert len(receiver.posts) == 2
    rig.run_until(drained(rig), speed=500)
    assert rig.reactor.seconds() - began >= 100


@pytest.mark.parametrize(
    ("flags", "limit"),
    [((), 4 * MIB + 100), (("truncate-enabled", "truncate-max-batch-size=300000"), 300000)],
)
def test_posts_are_bounded_in_bytes(rig, receiver, start, flags, limit):
    record(rig, start(*flags), range(100), padding=90_000)
    rig.run_until(drained(rig))
    assert numbers(receiver.events) == list(range(100))
    assert limit / 2 < max(len(post.body) for post in receiver.posts) <= limit


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        *((status, f"answered {status}") for status in (207, 400, 401, 403, 404, 413, 429, 500, 503)),
        ((307, {"Location": "/elsewhere"}), "answered 307 Temporary Redirect"),
        (HANG_UP, "closed the connection without an answer"),
    ],
)
def test_an_outage_is_named_and_outlasted(rig, receiver, start, dead_letters, caplog, answer, cause):
    receiver.answer = lambda post: answer
    record(rig, start("initial-backoff=1ms", "batch-max-wait=0"), range(3))
    rig.run_until(lambda: caplog.text.count(cause) >= 3)
    receiver.answer = lambda post: 200
    rig.run_until(drained(rig))
    assert numbers(receiver.events)[-3:] == [0, 1, 2]
    assert {post.target for post in receiver.posts} == {"/audit?timeout=30s"}
    assert (rig.lost("webhook"), dead_letters()) == (0, b"")


def test_a_receiver_that_hangs_is_given_up_on_and_tried_again(rig, receiver, start, caplog):
    receiver.answer = lambda post: HANG if len(receiver.posts) == 1 else 200
    record(rig, start(), [0])
    rig.run_until(lambda: receiver.posts)
    rig.skip(30)
    rig.run_until(drained(rig))
    assert "did not answer within 30s" in caplog.text
    assert numbers(receiver.events) == [0]


@pytest.mark.parametrize("too_slow", [HANG, 504])
def test_a_receiver_too_slow_for_a_whole_batch_gets_smaller_ones(rig, receiver, start, too_slow):
    receiver.answer = lambda post: too_slow if len(post.events) > 5 else 200
    record(rig, start(), range(16))
    rig.run_until(drained(rig), speed=500)
    assert list(dict.fromkeys(numbers(receiver.events))) == list(range(16))
    assert rig.lost("webhook") == 0


def test_a_response_body_that_never_comes_does_not_stop_delivery(rig, receiver, start, caplog):
    receiver.answer = lambda post: (500, {"Content-Length": "10"}) if len(receiver.posts) == 1 else 200
    record(rig, start(), [0])
    rig.run_until(drained(rig), speed=200)
    assert numbers(receiver.events)[-1:] == [0]


@pytest.mark.parametrize("outage", [503, HANG_UP])
def test_failed_attempts_do_not_pile_up_in_memory(rig, receiver, start, caplog, outage):
    receiver.answer_early = lambda length: outage
    record(rig, start("initial-backoff=1ms"), [0], padding=3 * MIB)
    tracemalloc.start()
    try:
        rig.run_until(lambda: caplog.text.count("the webhook is failing") >= 20, speed=1000)
        assert tracemalloc.get_traced_memory()[1] < 9 * MIB
    finally:
        tracemalloc.stop()


def test_retry_after_is_obeyed(rig, receiver, start, caplog):
    receiver.answer = lambda post: (429, {"Retry-After": "100"}) if len(receiver.posts) == 1 else 200
    backends = start()
    record(rig, backends, [0])
    rig.run_until(lambda: "answered 429" in caplog.text)
    record(rig, backends, [1])
    rig.skip(60)
    record(rig, backends, [2])
    rig.skip(61)
    rig.run_until(drained(rig))
    assert [numbers(post.events) for post in receiver.posts] == [[0], [0, 1, 2]]


@pytest.mark.parametrize("refusal", [400, 413, HANG_UP])
def test_a_size_limit_splits_batches_and_costs_one_event_its_bodies(
    rig, receiver, start, dead_letters, refusal
):
    receiver.answer = lambda post: refusal if len(post.body) > 100_000 else 200
    backends = start()
    record(rig, backends, range(20), padding=20_000)
    record(rig, backends, [20], padding=200_000)
    record(rig, backends, range(21, 30), padding=20_000)
    rig.run_until(drained(rig))
    assert numbers(receiver.events) == list(range(30))
    assert numbers(each for each in receiver.events if "responseObject" not in each) == [20]
    assert receiver.events[20]["annotations"]["audit.k8s.io/truncated"] == "true"
    assert dead_letters() == encode_line(event(20, 200_000))
    assert (rig.lost("webhook"), rig.metric("audit_sidecar_dead_letters_total")) == (0, 1)


@pytest.mark.parametrize("refusal", [400, 422])
def test_one_bad_event_never_blocks_the_rest(rig, receiver, start, dead_letters, refusal):
    receiver.answer = lambda post: refusal if 777 in numbers(post.events) else 200
    record(rig, start(), range(2000))
    rig.run_until(drained(rig))
    assert numbers(receiver.events) == [number for number in range(2000) if number != 777]
    assert (numbers(dead_letters()), rig.lost("webhook")) == ([777], 1)
    assert len(receiver.posts) < 100


def test_an_event_is_not_blamed_for_an_outage_that_ends_just_after_it(rig, receiver, start, dead_letters):
    receiver.answer = lambda post: 400 if len(receiver.posts) == 1 else 200
    record(rig, start(), [0])
    rig.run_until(drained(rig))
    assert "responseObject" in receiver.events[0]
    assert dead_letters() == b""


def test_queue_and_dead_letters_together_stay_within_the_bound(rig, receiver, start, dead_letters, tmp_path):
    receiver.answer = lambda post: 413 if len(post.body) > 2000 else 200
    backends = start("spool-maxsize=1")
    record(rig, backends, range(20), padding=20_000)
    record(rig, backends, [20], padding=200_000)
    rig.run_until(drained(rig))
    assert 19 in numbers(dead_letters())
    receiver.stop()
    record(rig, backends, range(21, 1021), padding=1000)
    assert 0.9 * MIB < sum(path.stat().st_size for path in tmp_path.glob("spool/**/*.*")) <= MIB
    receiver.answer = lambda post: 200
    receiver.start()
    rig.run_until(drained(rig))
    assert rig.lost("webhook") > 0
    assert numbers(receiver.events) == list(range(1021 - int(rig.lost("webhook"))))


def test_gauges_show_the_backlog(rig, receiver, start):
    receiver.stop()
    backends = start()
    an_hour_ago = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(time.time() - 3600))
    rig.record(backends, old := event(0, stage_timestamp=an_hour_ago))
    record(rig, backends, [1])
    assert 3600 <= rig.metric("audit_sidecar_spool_oldest_event_age_seconds") < 3660
    assert rig.metric("audit_sidecar_spool_bytes") == 2 * len(encode_line(old))
    assert rig.metric("audit_sidecar_spool_capacity_bytes") == 224 * MIB
    receiver.start()
    rig.run_until(drained(rig))
    assert rig.metric("audit_sidecar_spool_oldest_event_age_seconds") == 0
    assert rig.metric("audit_sidecar_spool_bytes") == 0


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_disturbs_nothing(rig, receiver, start, monkeypatch, caplog, step):
    receiver.stop()
    backends = start()
    rig.record(backends, event(0, stage_timestamp=now()))
    rig.run_until(lambda: "Connection refused" in caplog.text)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + step)
    assert rig.metric("audit_sidecar_spool_oldest_event_age_seconds") >= 0
    receiver.start()
    rig.run_until(drained(rig))
    assert numbers(receiver.events) == [0]


def test_closing_flushes_without_waiting_for_batch_throttle_or_backoff(rig, receiver, start, caplog):
    receiver.stop()
    backends = start(
        "batch-max-size=2", "batch-max-wait=1h", "batch-throttle-qps=0.001", "initial-backoff=1h"
    )
    record(rig, backends, range(51))
    rig.run_until(lambda: "Connection refused" in caplog.text)
    receiver.start()
    rig.close(backends)
    assert numbers(receiver.events) == list(range(51))


@pytest.mark.parametrize("outage", [503, HANG])
def test_what_closing_leaves_is_reported_and_sent_after_a_restart(rig, receiver, start, caplog, outage):
    receiver.answer = lambda post: outage
    backends = start()
    record(rig, backends, range(3))
    rig.run_until(lambda: receiver.posts)
    rig.close(backends, timeout=2, speed=100)
    assert "3 events remain queued for the webhook" in caplog.text
    receiver.answer = lambda post: 200
    record(rig, start(), [3])
    rig.run_until(drained(rig))
    assert numbers(receiver.events)[-4:] == [0, 1, 2, 3]


def test_blocking_holds_a_write_until_the_receiver_has_it(rig, receiver, start):
    receiver.answer = lambda post: 503 if len(receiver.posts) == 1 else 200
    backends = start("mode=blocking", "batch-max-wait=1h")
    assert backends.record(event(0))
    assert rig.result(record_write(backends, event(1))) is None
    assert numbers(receiver.events) == [0, 1]


def test_blocking_stops_holding_writes_in_a_long_outage_and_keeps_their_events(rig, receiver, start):
    receiver.stop()
    backends = start("mode=blocking")
    held = record_write(backends, event(0))
    rig.run_until(lambda: rig.metric("audit_sidecar_spool_events"))
    assert not held.called
    rig.skip(10)
    assert held.called
    record(rig, backends, [1])
    receiver.start()
    rig.run_until(drained(rig))
    rig.result(record_write(backends, event(2)))
    assert numbers(receiver.events) == [0, 1, 2]


def test_strict_admits_only_what_the_receiver_has_accepted(rig, receiver, start):
    receiver.answer = lambda post: 400 if 1 in numbers(post.events) else 200
    backends = start("mode=blocking-strict")
    verdicts = [admit(backends, event(number), omitted=False) for number in range(3)]
    assert [rig.result(verdict) for verdict in verdicts] == [True, False, True]
    with no_room_past(10):
        assert rig.result(admit(backends, event(3), omitted=False)) is False
    receiver.stop()
    assert rig.result(admit(backends, event(4), omitted=False), speed=500) is False
    assert rig.metric("apiserver_audit_requests_rejected_total") == 3
