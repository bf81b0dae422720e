import json
import math
import random

import pytest

from sidecar.audit.annotations import EVENT_ID, OWN_EVENT
from sidecar.audit.event import ResponseStatus
from sidecar.audit.levels import Stage
from sidecar.collector.live_join import MAX_HELD_BYTES, LiveJoin
from sidecar.trail.decoding import decode_event
from tests.rig.collector import ours, theirs

FORBIDDEN = ResponseStatus(metadata={}, code=403)


def forwarded(*arrivals):
    """What leaves the join, as pairs of a time and an event, given pairs of a time and a line."""
    join, waiting, result, released = LiveJoin(), sorted(arrivals), [], 0
    for tenth in range(400):
        while waiting and waiting[0][0] <= tenth / 10:
            join.add(decode_event(waiting.pop(0)[1]), tenth / 10)
        entries, lines = join.release(tenth / 10 + 0.001)
        released += len(entries)
        result += [(tenth / 10, json.loads(line)) for line in lines]
    assert released == len(arrivals)
    return result


@pytest.mark.parametrize(("ours_at", "theirs_at"), [(0.1, 0), (0.1, 0.1), (0.1, 1.1), (0.4, 0), (1.2, 0)])
def test_a_request_leaves_once_with_its_real_caller_within_two_seconds(ours_at, theirs_at):
    [(time, event)] = forwarded((ours_at, ours()), (theirs_at, theirs(caller="root")))
    assert time < 2
    assert (event["user"]["username"], event["impersonatedUser"]["username"]) == ("root", "ana")
    assert event["annotations"]["authorization.k8s.io/decision"] == "allow"
    assert "responseObject" in event


@pytest.mark.parametrize(
    ("line", "wait"),
    [
        (theirs(request_uri="/api/v1/pods"), 0),
        (theirs(request_uri="/apis/apps/v1/deployments"), 0),
        (ours(annotations={EVENT_ID: "1", OWN_EVENT: "checkpoint"}), 0),
        (theirs(), 1.5),
        (ours(), 1.5),
    ],
)
def test_an_event_without_a_partner_passes_through(line, wait):
    assert forwarded((0, line)) == [
        (wait, json.loads(line) | {"kind": "Event", "apiVersion": "audit.k8s.io/v1"})
    ]


@pytest.mark.parametrize(("age", "wait"), [(0.7, 0.8), (30, 0.5), (-30, 1.5)])
def test_kube_apiservers_batch_wait_counts_toward_the_wait_whatever_its_clock_says(age, wait):
    join = LiveJoin()
    join.add(decode_event(theirs()), 0, age)
    assert (len(join.release(wait - 0.01)[1]), len(join.release(wait + 0.01)[1])) == (0, 1)


def test_kube_apiservers_event_does_not_repeat_a_request_that_has_left():
    [(_, event)] = forwarded((0, ours()), (20, theirs()))
    assert EVENT_ID in event["annotations"]


def test_a_reused_audit_id_hides_no_other_request():
    later = {"request_received_timestamp": "2026-03-04T05:07:00.000000Z"}
    refused = theirs(response_status=FORBIDDEN, decision="forbid")
    events = forwarded((0, ours()), (5, refused), (10, theirs()), (11, theirs(**later)))
    assert [event["responseStatus"]["code"] for _, event in events] == [201, 403, 201]


def test_a_write_waits_for_a_sidecar_that_is_backing_off_but_a_refusal_does_not():
    refused = theirs(2, response_status=FORBIDDEN, decision="forbid")
    events = forwarded((0, ours(0)), (2, theirs(1, caller="root")), (2, refused), (12, ours(1)))
    assert [(time, event["auditID"], event["user"]["username"]) for time, event in events] == [
        (1.5, "audit-0", "ana"),
        (3.5, "audit-2", "ana"),
        (12.5, "audit-1", "root"),
    ]


def test_look_alikes_of_two_callers_get_nobodys_name():
    events = forwarded(
        (0, ours()),
        (0, ours(annotations={EVENT_ID: "x"})),
        (1, theirs(caller="a")),
        (1, theirs(caller="b", request_received_timestamp="2026-03-04T05:06:07.081000Z")),
    )
    assert [event["annotations"]["audit-sidecar/join"] for _, event in events] == ["ambiguous"] * 4


def test_a_slow_requests_last_stage_gets_a_wait_of_its_own():
    first = {"stage": Stage.REQUEST_RECEIVED, "response_status": None}
    events = forwarded(
        (0, ours(annotations={EVENT_ID: "x"}, **first)), (1, theirs(**first)), (1.4, ours()), (2.3, theirs())
    )
    assert [event["annotations"]["audit-sidecar/join"] for _, event in events] == ["joined"] * 2


def test_endless_look_alikes_do_not_hold_each_other_back():
    events = forwarded(*((n / 2, ours(annotations={EVENT_ID: str(n)})) for n in range(40)))
    assert len(events) == 40
    assert all(time - int(event["annotations"][EVENT_ID]) / 2 < 5 for time, event in events)


def test_however_late_kube_apiserver_is_each_request_leaves_once():
    chance = random.Random(1)
    arrivals = [(n / 30, ours(n)) for n in range(200)]
    arrivals += [(n / 30 + chance.expovariate(0.5), theirs(n)) for n in range(200)]
    assert sorted(event["auditID"] for _, event in forwarded(*arrivals)) == sorted(
        f"audit-{n}" for n in range(200)
    )


def test_the_oldest_leave_early_when_too_much_is_held():
    join = LiveJoin()
    for number in range(9):
        join.add(decode_event(ours(number, padding=MAX_HELD_BYTES // 8 - 4000)), number / 100)
    assert [entry.audit_id for entry in join.release(0.1)[0]] == ["audit-0"]
    assert len(join.release(math.inf)[0]) == 8
