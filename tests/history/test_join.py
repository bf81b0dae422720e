import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.audit.annotations import EVENT_ID, FRONT_CODE, JOIN
from sidecar.trail import pairing
from tests.history.events import CARTS, cart, event, own_event, sidecar_event

ALLOWED = {"authorization.k8s.io/decision": "allow", "authorization.k8s.io/reason": "RBAC"}


def outer(verb="update", caller="admin", **fields):
    """kube-apiserver's event for `caller` acting as ana."""
    acting = {"impersonatedUser": {"username": "ana"}} if caller != "ana" else {}
    return event(
        verb, **{"user": caller, "took": 0.1, "auditID": "id", "annotations": ALLOWED} | acting | fields
    )


def inner(verb="update", at=0, **fields):
    return sidecar_event(verb, **{"at": at + 0.01, "took": 0.08, "auditID": "id"} | fields)


def verdicts(result):
    return [(e["user"]["username"], e.get("annotations", {}).get(JOIN)) for e in result.values]


def test_a_pair_becomes_one_complete_event(run):
    front = outer(authenticationMetadata={"impersonationConstraint": "user-info"})
    back = inner(requestObject=cart(), responseObject=cart(1), sourceIPs=["10.0.0.9", "10.0.0.1"], novel=1.10)
    result = run("join", [front], [back])
    assert result.values == [
        back
        | {key: front[key] for key in ("user", "impersonatedUser", "authenticationMetadata", "sourceIPs")}
        | {"annotations": ALLOWED | back["annotations"] | {JOIN: "joined"}}
    ]
    assert result.err.startswith("audit-sidecar: joined 1 pair;")


def test_every_stage_is_joined_though_impersonation_is_unknown_at_first(run):
    first = {"stage": "RequestReceived", "took": 0, "responseStatus": None}
    front = [outer(**first, impersonatedUser=None, annotations=None), outer()]
    result = run("join", front, [inner(**first), inner()])
    assert verdicts(result) == [("admin", "joined")] * 2
    assert [each["stage"] for each in result.values] == ["RequestReceived", "ResponseComplete"]


def test_a_stage_that_one_server_omits_passes_through(run):
    started, received = (
        inner("watch", stage="ResponseStarted"),
        outer("watch", stage="RequestReceived", took=0),
    )
    result = run("join", [received, outer("watch", took=1800)], [started, inner("watch", took=1799)])
    assert result.values[:2] == [received, started]
    assert verdicts(result)[2:] == [("admin", "joined")]


def test_the_aggregators_spelling_of_a_url_is_the_same_url(run):
    front = outer("list", requestURI=f"{CARTS}%2F?watch&b=x%20y&a=1&bad=%zz")
    back = inner("list", requestURI=f"{CARTS}/?a=1&b=x+y&watch=")
    assert verdicts(run("join", [front], [back])) == [("admin", "joined")]


@pytest.mark.parametrize(
    "other",
    [
        inner(auditID="another"),
        inner("patch"),
        inner(name="y"),
        inner(query="dryRun=All"),
        inner(user="bob"),
        inner(at=6),
        inner(at=-6),
        inner(code=404),
        inner(stage="ResponseStarted"),
    ],
)
def test_different_requests_pass_through_untouched(run, other):
    front = outer()
    result = run("join", [front], [other])
    assert result.values in ([front, other], [other, front])
    assert "the logs share no request" in result.err


@pytest.mark.parametrize("skew", [-50, 50])
def test_clocks_may_differ_by_as_much_as_the_flag_says(run, skew):
    assert verdicts(run("join", [outer()], [inner(at=skew)], "--max-clock-skew=1m")) == [("admin", "joined")]


@pytest.mark.parametrize("stage", ["ResponseComplete", "Panic"])
def test_a_caller_who_hangs_up_is_still_named(run, stage):
    [joined] = run("join", [outer(code=504, stage=stage)], [inner(took=30)]).values
    assert (joined["user"], joined["responseStatus"]["code"]) == ({"username": "admin"}, 200)
    assert joined["annotations"][FRONT_CODE] == "504"


@pytest.mark.parametrize(
    "refusal",
    [{"code": 403, "annotations": {"authorization.k8s.io/decision": "forbid"}}, {"code": 429}, {"code": 503}],
)
def test_a_request_that_was_turned_away_cannot_claim_anothers(run, refusal):
    result = run("join", [outer(caller="eve", at=0.005, **refusal), outer()], [inner(code=200)])
    assert verdicts(result) == [("admin", "joined"), ("eve", None)]


def test_two_callers_that_cannot_be_told_apart_are_not_guessed_at(run):
    result = run("join", [outer(), outer(caller="ana", at=0.001)], [inner(), inner(at=0.001)])
    assert sorted(verdicts(result)) == [("admin", "ambiguous"), *[("ana", "ambiguous")] * 3]
    assert "left 4 events unjoined" in result.err
    assert run("show", result.values).out.count("[not joined: several requests look alike]") == 4


def test_one_caller_may_use_one_id_over_and_over(run):
    times = range(50)
    front = [outer(at=at, annotations={"n": str(at)}) for at in times]
    joined = run("join", front, [inner(at=at, requestObject=at) for at in times]).values
    assert [(e["annotations"]["n"], e["requestObject"]) for e in joined] == [(str(at), at) for at in times]


def test_too_many_look_alikes_pass_through(run, monkeypatch):
    monkeypatch.setattr(pairing, "MOST_LOOK_ALIKES", 4)
    times = [0, 1, 2, 3, 4, 100]
    result = run("join", [outer(at=at) for at in times], [inner(at=at) for at in times])
    assert [verdict for _, verdict in verdicts(result)] == ["ambiguous"] * 10 + ["joined"]


def test_a_read_that_arrived_twice_stays_two_events(run):
    result = run("join", [outer("get", took=1)], [inner("get"), inner("get", at=0.9)])
    assert verdicts(result) == [("ana", "ambiguous"), ("admin", "joined")]


def test_a_write_is_never_taken_to_have_arrived_twice(run):
    result = run("join", [outer(took=1)], [inner(), inner(at=0.9)])
    assert [verdict for _, verdict in verdicts(result)] == ["ambiguous"] * 3


def test_repeats_collapse_into_their_fullest_copy(run):
    front, back = outer(), inner(requestObject=cart())
    truncated = {key: value for key, value in back.items() if key != "requestObject"}
    result = run("join", [front, front], [truncated, back], [back])
    assert [each["requestObject"] for each in result.values] == [cart()]
    assert "dropped 3 repeats" in result.err


def test_twins_that_differ_only_in_event_id_are_both_kept(run):
    twins = [inner(), inner()]
    assert run("join", [], twins).values == twins


def test_joining_twice_changes_nothing(run):
    once = run("join", [outer(), outer(caller="ana", at=60)], [inner(), inner(at=60)]).values
    assert run("join", [], once).values == once


REQUESTS = st.tuples(
    st.sampled_from(["ana", "admin", "root"]),
    st.sampled_from(["get", "update"]),
    st.integers(0, 40),
    st.sampled_from([200, 200, 409]),
    st.booleans(),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(REQUESTS, max_size=8), st.integers(-4, 4))
def test_nothing_is_lost_and_nobody_gets_anothers_request(run, requests, skew):
    log, forwarded = [], []
    for number, (caller, verb, second, code, is_forwarded) in enumerate(requests):
        at = second + number / 1000
        log.append(
            outer(verb, caller, at=at, code=code if is_forwarded else 429, annotations={"n": str(number)})
        )
        if is_forwarded:
            forwarded.append(inner(verb, at + skew, code=code, requestObject=caller))
    log += forwarded * 2
    random.Random(skew).shuffle(log)

    events = run("join", log, []).values
    annotations = [each["annotations"] for each in events]
    assert sorted(int(each["n"]) for each in annotations if "n" in each) == list(range(len(requests)))
    ids = sorted(each[EVENT_ID] for each in annotations if EVENT_ID in each)
    assert ids == [each["annotations"][EVENT_ID] for each in forwarded]
    for each in events:
        assert each["annotations"].get(JOIN) != "joined" or each["user"]["username"] == each["requestObject"]
    assert events == sorted(events, key=lambda each: each["stageTimestamp"])


@pytest.mark.parametrize(
    ("front", "back", "missing"),
    [
        ([], [inner()], "kube-apiserver"),
        ([outer()], [own_event("start", at=1)], "the sidecar"),
        ([], [], "kube-apiserver or by the sidecar"),
    ],
)
def test_an_empty_side_is_named_and_the_clocks_are_not_blamed(run, front, back, missing):
    result = run("join", front, back)
    assert result.err.endswith(f"nothing to join: the input has no request logged by {missing}\n")
    assert result.values == front + back
