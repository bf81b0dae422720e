"""The state machine of one request, in memory and on a fake clock."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from twisted.internet.task import Clock

from sidecar.http.refusals import TOO_MANY_REQUESTS, UNAUTHORIZED, UNREACHABLE, malformed
from sidecar.proxy.exchange import (
    BATCHING_THRESHOLD,
    CALLER_GONE_SECONDS,
    RECORDING_SECONDS,
    STALL_SECONDS,
    OpenExchanges,
    State,
)
from sidecar.proxy.interfaces import Input
from tests.proxy.fakes import Scene, head
from tests.proxy.wire import WATCH
from tests.rig.server import FLUNDERS

# A create in each state. Only the one that is REFUSING has not sent all of its body.
REACH = {
    State.AUTHENTICATING: lambda: Scene(),
    State.FORWARDING: lambda: Scene().give(Input.PREPARED),
    State.RESPONDING: lambda: Scene().give(Input.PREPARED).answer(b"part"),
    State.TUNNELLING: lambda: Scene().give(Input.PREPARED).answer(response=head(101)),
    State.REFUSING: lambda: Scene(complete=False).give(Input.PREPARED, Input.SERVER_UNREACHABLE),
    State.CALLER_GONE: lambda: Scene().give(Input.PREPARED, Input.CALLER_LEFT),
    State.RECORDING: lambda: Scene().give(Input.PREPARED).answer(b"all", complete=True),
    State.DONE: lambda: Scene().give(Input.PREPARED).answer(b"all", complete=True).give(Input.RECORDED),
}

# Where each input takes that create. With any other input it stays where it is.
LEADS_TO = {
    "AUTHENTICATING": {"PREPARED": "FORWARDING"},
    "FORWARDING": {
        "SERVER_SENT": "RESPONDING",
        **dict.fromkeys(["CALLER_LEFT", "TIMEOUT", "CAPTURE_EVICTED"], "CALLER_GONE"),
        **dict.fromkeys(["SERVER_UNREACHABLE", "SERVER_LOST", "CUT_OFF"], "RECORDING"),
    },
    "RESPONDING": {
        **dict.fromkeys(["CALLER_LEFT", "TIMEOUT", "CAPTURE_EVICTED"], "CALLER_GONE"),
        **dict.fromkeys(["SERVER_LOST", "CUT_OFF"], "RECORDING"),
    },
    "TUNNELLING": dict.fromkeys(["CALLER_LEFT", "SERVER_LOST", "SHUTDOWN", "CUT_OFF"], "RECORDING"),
    "REFUSING": dict.fromkeys(["CALLER_LEFT", "TIMEOUT", "CUT_OFF"], "RECORDING"),
    "CALLER_GONE": dict.fromkeys(["SERVER_UNREACHABLE", "SERVER_LOST", "TIMEOUT", "CUT_OFF"], "RECORDING"),
    "RECORDING": dict.fromkeys(["RECORDED", "TIMEOUT"], "DONE"),
    "DONE": {},
}

every_pair = pytest.mark.parametrize(
    ("state", "input"), list(itertools.product(State, Input)), ids=lambda each: each.name
)


def assert_ended_once_and_holds_nothing(scene):
    assert scene.exchange.state is State.DONE
    assert scene.caller.finished or scene.caller.aborted
    assert (scene.audit.ending is None) == scene.audit.panicked
    assert all(server.released for server in scene.servers)
    assert (len(scene.exchanges), scene.slots_held) == (0, 0)


@every_pair
def test_each_input_in_each_state_leads_where_it_should_and_the_request_can_still_end(state, input):
    scene = REACH[state]()
    assert scene.exchange.state is state
    assert scene.give(input).exchange.state.name == LEADS_TO[state.name].get(input.name, state.name)
    assert_ended_once_and_holds_nothing(scene.give(Input.PREPARED, Input.CUT_OFF, Input.RECORDED))
    assert not scene.audit.panicked


@every_pair
def test_whichever_call_of_a_step_raises_the_caller_is_released_and_there_is_an_event(state, input, caplog):
    healthy = REACH[state]()
    before = len(healthy.calls)
    calls = len(healthy.give(input).calls)
    for failing_call in range(before + 1, calls + 1):
        scene = REACH[state]()
        scene.failing_call = failing_call
        assert_ended_once_and_holds_nothing(scene.give(input))
    assert caplog.text.count("internal error while") == calls - before


@given(
    st.sampled_from([("POST", FLUNDERS), ("GET", FLUNDERS), ("GET", WATCH)]),
    st.booleans(),
    st.lists(st.sampled_from(Input), max_size=8),
    st.none() | st.integers(1, 20),
)
def test_any_inputs_in_any_order_end_in_one_event(request, complete, inputs, failing_call):
    scene = Scene(*request, complete)
    scene.failing_call = failing_call
    assert_ended_once_and_holds_nothing(scene.give(*inputs, Input.PREPARED, Input.CUT_OFF, Input.RECORDED))


def test_a_failed_preparation_is_answered_with_500():
    scene = Scene()
    scene.preparation.errback(RuntimeError())
    assert (scene.caller.code, scene.caller.finished, len(scene.exchanges)) == (500, True, 0)


def test_a_bug_in_recording_does_not_hide_from_the_caller_that_its_write_happened():
    scene = REACH[State.FORWARDING]()
    scene.audit.end = None
    scene.answer(b"made", head(201), complete=True)
    assert (scene.caller.code, scene.caller.body, scene.audit.panicked) == (201, b"made", True)


def test_the_last_bytes_wait_for_the_event():
    scene = REACH[State.RESPONDING]().answer(b" and the rest", complete=True)
    assert (scene.caller.body, scene.audit.response) == (b"part", b"part and the rest")
    assert scene.audit.ending == (True, True, "")
    assert (scene.give(Input.RECORDED).caller.body, scene.caller.finished) == (b"part and the rest", True)


@pytest.mark.parametrize("refusal", [UNAUTHORIZED, TOO_MANY_REQUESTS, UNREACHABLE], ids=lambda r: r.cause)
def test_a_refusal_is_recorded_with_the_body_that_was_sent(refusal):
    scene = Scene()
    (scene.prepared if refusal is UNAUTHORIZED else scene).refusal = refusal
    scene.give(Input.PREPARED, Input.RECORDED)
    assert (scene.caller.code, scene.audit.code, scene.servers) == (refusal.code, refusal.code, [])
    assert (scene.audit.request, scene.audit.response) == (b"sent", refusal.status)


def test_a_caller_that_left_during_authentication_is_not_forwarded():
    scene = Scene().give(Input.CALLER_LEFT, Input.PREPARED)
    assert (scene.servers, scene.audit.ending[2]) == ([], "the caller left before the request was forwarded")


def test_a_write_outlives_its_caller_but_a_read_does_not():
    write = REACH[State.CALLER_GONE]().answer(b"made", head(201), complete=True)
    assert (write.audit.code, write.audit.ending) == (201, (True, True, ""))
    read = Scene("GET").give(Input.PREPARED, Input.CALLER_LEFT)
    assert (read.server.released, read.audit.ending[1]) == (True, False)


def test_a_body_that_turns_malformed_never_ends_at_the_server():
    scene = Scene(complete=False).give(Input.PREPARED)
    scene.request.fault = malformed("a bad chunk")
    scene.give(Input.CALLER_SENT, Input.RECORDED)
    assert (scene.caller.code, scene.server.ended, scene.server.released) == (400, False, True)


def test_an_upload_waits_for_the_server_and_for_memory():
    scene = Scene(complete=False).give(Input.PREPARED)
    scene.server.blocked = True
    assert scene.upload(b" 1").server.received == b"sent"
    scene.server.blocked, scene.audit.has_memory = False, False
    assert scene.give(Input.SERVER_FLOW).upload(b" 2", complete=True).server.received == b"sent 1"
    assert scene.wait(10 * STALL_SECONDS).exchange.state is State.FORWARDING
    assert (scene.give(Input.CAPTURE_READY).server.received, scene.server.ended) == (b"sent 1 2", True)


def test_a_response_waits_for_both_the_caller_and_memory():
    scene = REACH[State.RESPONDING]()
    scene.audit.has_memory = False
    assert scene.answer(b"more").server.paused
    assert scene.give(Input.CALLER_FLOW).server.paused
    scene.caller.blocked = True
    assert scene.give(Input.CALLER_FLOW, Input.CAPTURE_READY).server.paused
    scene.caller.blocked = False
    assert not scene.give(Input.CALLER_FLOW).server.paused


def test_a_slow_upload_that_is_evicted_can_safely_be_sent_again():
    scene = Scene(complete=False).give(Input.PREPARED, Input.CAPTURE_EVICTED, Input.RECORDED)
    assert (scene.caller.code, scene.server.ended) == (429, False)


def not_reading(scene):
    scene.give(Input.PREPARED).answer(b"part").caller.blocked = True
    return scene.give(Input.CALLER_FLOW)


TIMEOUTS = {
    "an upload that stalls": (lambda: Scene(complete=False).give(Input.PREPARED), STALL_SECONDS, None),
    "a caller that does not read": (lambda: not_reading(Scene("GET")), STALL_SECONDS, 200),
    "the body for an unreachable server": (REACH[State.REFUSING], 1, 503),
    "the answer to a caller that left": (REACH[State.CALLER_GONE], CALLER_GONE_SECONDS, 503),
}


@pytest.mark.parametrize(("reach", "seconds", "code"), TIMEOUTS.values(), ids=TIMEOUTS)
def test_a_wait_ends_on_time(reach, seconds, code):
    scene = reach()
    assert scene.wait(seconds - 1).audit.ending is None
    assert (scene.wait(1).exchange.state, scene.audit.code) == (State.RECORDING, code)


def test_progress_restarts_the_wait_for_a_slow_caller():
    scene = Scene(complete=False).give(Input.PREPARED)
    for _ in range(5):
        scene.wait(STALL_SECONDS - 1).upload(b".")
    assert scene.exchange.state is State.FORWARDING


def test_a_recording_that_never_ends_does_not_hold_the_caller_for_ever():
    scene = REACH[State.RECORDING]()
    assert not scene.wait(RECORDING_SECONDS - 1).caller.finished
    scene.wait(1)
    assert scene.calls[-3:-1] == ["audit.end", "audit.panic"], "it has an event before it has its answer"
    assert scene.caller.body == b"all"


def test_a_slow_server_a_silent_watch_and_a_tunnel_have_no_limit():
    for scene in REACH[State.FORWARDING](), not_reading(Scene("GET", WATCH)), REACH[State.TUNNELLING]():
        assert scene.wait(3600).audit.ending is None


@pytest.mark.parametrize("spare", [True, False])
def test_a_request_that_moves_much_gets_larger_buffers_if_there_is_memory(spare):
    scene = Scene(complete=False).give(Input.PREPARED).upload(b"little").answer(b"little")
    assert (scene.caller.window, scene.server.window) == (None, None)
    scene.has_spare_memory = spare
    scene.upload(bytes(20_000)).answer(bytes(16_000))
    assert (scene.caller.window, scene.server.window) == ((512 << 10, 128 << 10) if spare else (None, None))
    assert len(scene.server.received) > 16_000 < len(scene.caller.body)


def test_an_upload_that_waits_for_memory_leaves_the_larger_buffers_to_those_that_move():
    scene = Scene(complete=False).give(Input.PREPARED)
    scene.audit.has_memory = False
    assert scene.upload(bytes(20_000)).caller.window is None
    scene.audit.has_memory = True
    assert scene.give(Input.CAPTURE_READY).caller.window == 512 << 10


JSON = {"Content_Type": "application/json"}


@pytest.mark.parametrize(
    ("headers", "body", "clean"),
    [
        (JSON, b"{}\n", True),
        (JSON, b'{"type":', False),
        (JSON | {"Content_Encoding": "gzip"}, b"\x1f\x8b\x08", True),
        ({"Content_Type": "application/vnd.kubernetes.protobuf;stream=watch"}, b"\0\0\0\1a", True),
    ],
    ids=["between events", "within an event", "gzip", "protobuf"],
)
def test_draining_ends_a_watch_cleanly_unless_an_event_is_plainly_cut(headers, body, clean):
    scene = Scene("GET", WATCH).give(Input.PREPARED).answer(body, head(**headers))
    scene.give(Input.DRAIN, Input.RECORDED)
    assert (scene.caller.finished, scene.audit.ending[2] == "") == (clean, clean)


def test_a_watch_that_begins_while_draining_is_refused():
    scene = Scene("GET", WATCH)
    scene.exchanges.announce(Input.DRAIN)
    assert (scene.give(Input.PREPARED, Input.RECORDED).caller.code, scene.servers) == (429, [])


def test_only_requests_that_will_end_soon_count_as_many():
    exchanges = OpenExchanges(Clock())
    for _ in range(BATCHING_THRESHOLD):
        Scene("GET", WATCH, exchanges=exchanges).give(Input.PREPARED).answer(b"{}\n")
    tunnel = Scene(exchanges=exchanges).give(Input.PREPARED).answer(response=head(101))
    creates = [Scene(exchanges=exchanges).give(Input.PREPARED) for _ in range(BATCHING_THRESHOLD - 1)]
    assert not exchanges.should_batch()
    tunnel.give(Input.CALLER_LEFT, Input.RECORDED)
    Scene(exchanges=exchanges).give(Input.PREPARED)
    assert exchanges.should_batch()
    creates[0].answer(b"all", complete=True).give(Input.RECORDED)
    assert not exchanges.should_batch()
