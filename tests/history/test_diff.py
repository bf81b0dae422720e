import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import UNSET

from sidecar.audit.annotations import BODY_OMITTED
from sidecar.history.objects.changes import changes
from tests.history.events import cart, compact, event, write

MISSED = "(may include earlier writes whose result is not in the log)"
FIRST = "(no earlier state is in the log, so this is the whole object)"
CREATE = event("create", code=201, responseObject=cart(1, size=1))


def test_the_life_of_an_object(run):
    labelled = cart(3, metadata={"labels": {"shop.example/tier": "gold"}, "generation": 2}, colour="red")
    log = [
        CREATE,
        event("get", at=1),
        write(2, size=2),
        event("patch", at=3, responseObject=labelled),
        event("delete", at=4, responseObject={"kind": "Status"}),
    ]
    assert run("show", "--diff", log).lines == [
        "2026-03-04T05:00:00Z  ana           create  201  carts.shop.example a/x",
        "    + spec.size: 1",
        "2026-03-04T05:00:02Z  ana           update  200  carts.shop.example a/x",
        "    ~ spec.size: 1 → 2",
        "2026-03-04T05:00:03Z  ana           patch   200  carts.shop.example a/x",
        "    - spec.size: 2",
        '    + spec.colour: "red"',
        '    + metadata.labels["shop.example/tier"]: "gold"',
        "2026-03-04T05:00:04Z  ana           delete  200  carts.shop.example a/x",
    ]


def test_json_is_the_event_with_its_diff(run):
    update = write(2, size=None)
    diff = {"outcome": "changed", "changes": [{"path": "spec.size", "before": 1, "after": None}], "notes": []}
    assert run("show", "--diff", "-ojson", [CREATE, update]).values[1] == update | {"diff": diff}


@pytest.mark.parametrize(
    ("between", "shown"),
    [
        (write(2, size=7, query="dryRun=All"), ["~ spec.size: 1 → 7"]),
        (write(2, size=7, code=409), []),
        (event("delete", at=2, requestObject={"dryRun": ["All"]}), []),
        (event("deletecollection", "", at=2, requestObject={"dryRun": ["All"]}), []),
        (event("delete", at=2, code=403), []),
        (event("update", "y", at=2, responseObject=cart(2, "y")), [FIRST, "spec: {}"]),
    ],
)
def test_dry_runs_failures_and_other_objects_are_not_state(diffs, between, shown):
    assert diffs(CREATE, between, write(3, size=3))[1:] == [shown, ["~ spec.size: 1 → 3"]]


@pytest.mark.parametrize(
    "between",
    [
        event("update", at=2),
        event("update", at=2, code=504),
        event("patch", at=2, requestObject={"spec": {"size": 2}}),
        event("patch", at=2, responseObject={"kind": "Table", "rows": []}),
        event("update", at=2, subresource="scale"),
        event("delete", at=2, query="dryRun=All"),
    ],
)
def test_a_write_of_unknown_effect_is_not_blamed_on_the_next(diffs, between):
    assert diffs(CREATE, between, write(3, size=3), write(4, size=4))[2:] == [
        [MISSED, "~ spec.size: 1 → 3"],
        ["~ spec.size: 3 → 4"],
    ]


def test_a_write_against_a_version_that_is_not_in_the_log_says_so(diffs):
    log = CREATE, write(3, size=3, requestObject=cart(2)), write(4, size=4, requestObject=cart(3))
    assert diffs(*log)[1:] == [[MISSED, "~ spec.size: 1 → 3"], ["~ spec.size: 3 → 4"]]


@pytest.mark.parametrize("flag", ["--user=bob", "--since=2026-03-04T05:00:03", "--verb=patch"])
def test_writes_that_are_filtered_out_still_count_as_state(diffs, flag):
    log = CREATE, write(2, size=2), write(3, "patch", size=3, user="bob")
    assert diffs(*log, flags=[flag]) == [["~ spec.size: 2 → 3"]]


def test_status_shares_the_state_of_its_object(diffs):
    log = CREATE, write(2, size=2, subresource="status")
    assert diffs(*log, flags=["--resource=carts/status"]) == [["~ spec.size: 1 → 2"]]


def test_a_generated_name_is_taken_from_the_response(diffs):
    log = event("create", "", code=201, responseObject=cart(1, size=1)), write(2, size=2)
    assert diffs(*log) == [['+ metadata.name: "x"', "+ spec.size: 1"], ["~ spec.size: 1 → 2"]]
    assert diffs(*log, flags=["--name=x"])[-1] == ["~ spec.size: 1 → 2"]


def test_a_repeated_event_is_shown_once(diffs):
    repeated = write(10, size=10)
    assert diffs(CREATE, repeated, write(12, size=12), repeated)[1:] == [
        ["~ spec.size: 1 → 10"],
        ["~ spec.size: 10 → 12"],
    ]


def test_versions_may_start_again_after_a_restore(diffs):
    assert diffs(write(9, size=9), write(2, size=2, at=3000))[1] == ["~ spec.size: 9 → 2"]


@pytest.mark.parametrize(
    "between",
    [[event("delete", at=2)], [event("deletecollection", "", at=2)]],
)
def test_nothing_is_compared_with_a_deleted_object(diffs, between):
    assert diffs(CREATE, *between, write(3, size=3))[-1] == [FIRST, "spec.size: 3"]


def test_nothing_is_compared_with_another_object_of_the_same_name(diffs):
    successor = event("update", at=2, responseObject=cart(2, metadata={"uid": "uid-2"}, size=3))
    assert diffs(CREATE, successor)[-1] == [FIRST, "spec.size: 3"]


def test_a_finalizer_keeps_a_deleted_object(diffs):
    held = {"finalizers": ["f"], "deletionTimestamp": "soon"}
    log = (
        event("create", responseObject=cart(1, metadata={"finalizers": ["f"]})),
        event("delete", at=2, responseObject=cart(2, metadata=held)),
        event("patch", at=3, responseObject=cart(3, metadata=held | {"finalizers": []})),
    )
    assert diffs(*log)[1:] == [['+ metadata.deletionTimestamp: "soon"'], ['- metadata.finalizers[0]: "f"']]


def test_at_request_level_the_objects_that_were_sent_are_compared(diffs):
    log = event("create", requestObject=cart(size=1)), event("update", at=1, requestObject=cart(size=2))
    [note, change] = diffs(*log)[1]
    assert ("as it was sent" in note, change) == (True, "~ spec.size: 1 → 2")


def test_no_change_is_told_apart_from_no_visible_change(diffs):
    assert diffs(CREATE, write(1, size=1, at=1), write(2, size=1))[1:] == [
        ["(no change)"],
        ["(no change, except to redacted values or bookkeeping)"],
    ]


def test_the_reason_for_a_missing_body_is_shown(diffs):
    omitted = event("update", annotations={BODY_OMITTED: "request: too large"})
    assert diffs(omitted) == [["(the bodies are not in the log; request: too large)"]]


def test_long_values_are_shown_where_they_differ(diffs):
    old, new = (f"{'a' * 500}{middle}{'z' * 500}" for middle in ("old", "new"))
    [change] = diffs(write(1, size=old), write(2, size=new))[1]
    assert change == f"~ spec.size: …{'a' * 20}old{'z' * 20}… → …{'a' * 20}new{'z' * 20}…"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": [1]}, {"a": [True]}, [("a[0]", 1, True)]),
        ({"a": None}, {}, [("a", None, UNSET)]),
        ({"a": {}}, {"a": []}, [("a", {}, [])]),
        ({}, {"a": {"b": [1, 2], "c": {}}}, [("a.b", UNSET, [1, 2]), ("a.c", UNSET, {})]),
        ([1, 2, 3], [1, 9, 2, 3], [("[1]", UNSET, 9)]),
        (
            [{"name": "a"}, {"name": "b", "n": 1}],
            [{"name": "b", "n": 2}],
            [("[name=a].name", "a", UNSET), ("[name=b].n", 1, 2)],
        ),
        (
            [{"name": "a"}, {"name": "b"}],
            [{"name": "b"}, {"name": "a"}],
            [("[0].name", "a", "b"), ("[1].name", "b", "a")],
        ),
    ],
)
def test_changes(before, after, expected):
    found = [(change.path, change.before, change.after) for change in changes(before, after)]
    assert repr(found) == repr(expected)


VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "a", "b"]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(["name", "k"]), values),
    max_leaves=6,
)


def ordered(value):
    if isinstance(value, dict):
        return {key: ordered(value[key]) for key in sorted(value)}
    return list(map(ordered, value)) if isinstance(value, list) else value


@given(VALUES, VALUES)
def test_there_are_changes_exactly_when_the_values_differ(before, after):
    assert any(changes(before, after)) == (compact(ordered(before)) != compact(ordered(after)))


FIELDS = [
    "kind",
    "metadata",
    "items",
    "name",
    "uid",
    "resourceVersion",
    "annotations",
    "finalizers",
    "dryRun",
]
BODIES = st.recursive(
    st.sampled_from([None, True, 1, 10**30, 0.5, "", "1", "Status"]),
    lambda values: (
        st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), values, max_size=4)
    ),
    max_leaves=8,
)
VERBS = st.sampled_from(["create", "update", "patch", "delete", "deletecollection"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(VERBS, st.sampled_from(["x", ""]), BODIES, BODIES), min_size=1, max_size=4))
def test_every_write_is_shown_whatever_the_shape_of_its_bodies(diffs, writes):
    log = [
        event(verb, name, at=at, requestObject=sent, responseObject=answer)
        for at, (verb, name, sent, answer) in enumerate(writes)
    ]
    assert len(diffs(*log)) == len(log)


def test_a_namespace_is_compared_with_its_create(diffs):
    ref = {"resource": "namespaces", "name": "a"}
    log = write(1, "create", size=1, objectRef=ref), write(2, size=2, objectRef=ref | {"namespace": "a"})
    assert diffs(*log, flags=["-na"]) == [["~ spec.size: 1 → 2"]]
