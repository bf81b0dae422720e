import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sidecar.audit.annotations import BODY_CUT
from sidecar.config.parsing import read_documents
from sidecar.history.views.objects import as_yaml
from tests.history.events import cart, event, own_event, scale, timestamp

CREATE = event("create", code=201, responseObject=cart(1, metadata={"labels": {"a": "b"}}, replicas=1))


def stored(version, name="x", replicas=9, metadata=(), verb="update", **fields):
    return event(
        verb, name, at=version, responseObject=cart(version, name, metadata, replicas=replicas), **fields
    )


@pytest.fixture
def state(run):
    """Each object's name, replicas and certainty, ten seconds into the log."""

    def at_ten(*log, flags=()):
        objects = run("state", f"--at={timestamp(10)}", "-ojson", list(log), *flags).values
        return [
            (each["metadata"]["name"], each.get("spec", {}).get("replicas"), each["auditState"]["certainty"])
            for each in objects
        ]

    return at_ten


HELD = {"finalizers": ["f"], "deletionTimestamp": "soon"}


@pytest.mark.parametrize(
    ("later", "replicas", "certainty"),
    [
        (stored(10), 9, "exact"),
        (stored(11), 1, "exact"),
        (stored(2, subresource="status"), 9, "exact"),
        (stored(2, verb="get"), 9, "exact"),
        (stored(2, code=409), 1, "exact"),
        (event("update", at=2, code=400), 1, "exact"),
        (stored(2, query="dryRun=All"), 1, "exact"),
        (stored(2, verb="delete", metadata=HELD), 9, "exact"),
        (event("delete", at=2, requestObject={"dryRun": ["All"]}), 1, "exact"),
        (event("deletecollection", "", at=2, query="labelSelector=a%3Dc"), 1, "exact"),
        (event("deletecollection", "", at=2, responseObject={"items": []}), 1, "exact"),
        (own_event("checkpoint", at=2), 1, "exact"),
        (scale(2, 5), 5, "approximate"),
        (event("update", at=2, requestObject=cart(replicas=9)), 9, "approximate"),
        (stored(2, annotations={BODY_CUT: "response: too deep"}), 9, "approximate"),
        (event("update", at=2, requestObject=cart(metadata={"deletionTimestamp": "x"})), None, "approximate"),
        (event("patch", at=2), 1, "uncertain"),
        (event("update", at=2, code=504), 1, "uncertain"),
        (event("update", at=2, code=406), 1, "uncertain"),
        (event("update", at=2, code=400, query="includeObject=unknown"), 1, "uncertain"),
        (event("deletecollection", "", at=2, query="labelSelector=a"), 1, "uncertain"),
        (stored(9, took=2), 1, "uncertain"),
        (stored(11, requestObject=cart(7)), 1, "uncertain"),
        (event("create", at=2), None, "unknown"),
    ],
)
def test_the_last_event_is_not_always_the_state(state, later, replicas, certainty):
    assert state(later, CREATE) == [("x", replicas, certainty)]


@pytest.mark.parametrize(
    "end",
    [
        [event("delete", at=2)],
        [event("delete", at=2), stored(1, verb="get") | {"stageTimestamp": timestamp(3)}],
        [event("deletecollection", "", at=2)],
        [event("deletecollection", "", at=2, responseObject={"items": [cart(1)]})],
        [stored(2, verb="delete", metadata=HELD), stored(3, metadata=HELD | {"finalizers": []})],
    ],
)
def test_a_deleted_object_is_named_and_not_printed(run, end):
    result = run("state", [CREATE, *end])
    assert result.out == ""
    assert "carts.shop.example a/x was deleted by ana's" in result.err


def test_an_object_that_first_appears_later_may_have_existed(state):
    born_later = stored(12, "z", metadata={"creationTimestamp": timestamp(11)})
    assert state(stored(11, "x", verb="create"), stored(11, "y"), born_later) == [("y", None, "unknown")]


def test_a_later_whole_state_ends_the_doubt(state):
    assert state(CREATE, event("patch", at=2), stored(3)) == [("x", 9, "exact")]


@pytest.mark.parametrize(
    ("flag", "names"),
    [
        ("--name=y", "y"),
        ("--user=bob", "x"),
        ("-nb", ""),
        ("--uid=uid-2", "y"),
        ("--changed=spec.replicas", "xy"),
    ],
)
def test_filters_choose_objects_and_all_writes_to_them_count(state, flag, names):
    log = CREATE, stored(2, replicas=2, user="bob"), stored(3), stored(4, "y", metadata={"uid": "uid-2"})
    assert state(*log, flags=[flag]) == [(name, 9, "exact") for name in names]


def test_yaml_is_the_object_under_a_comment(run):
    content = cart(1, text="one\ntwo\n", words=["y", "1e3", "null", "é"])
    result = run("state", [event("create", responseObject=content), stored(2, "y")])
    assert result.lines[:3] == [
        "---",
        "# carts.shop.example a/x: exact",
        "# as returned to ana's create at 2026-03-04T05:00:00Z",
    ]
    assert next(yaml.safe_load_all(result.out)) == content
    assert "  text: |\n    one\n    two\n  words:\n  - 'y'\n  - '1e3'\n  - 'null'\n  - é\n" in result.out
    assert result.err == "audit-sidecar: 2 objects: 2 exact\n"


WORDS = [
    "a",
    "Y",
    "no",
    "NULL",
    "1",
    "1e3",
    "0o7",
    "2Gi",
    "2026-03-04",
    "<<",
    "é",
    "x" * 200,
    *" :#-'\"~,=/\n\t",
]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=3).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, True, 0, -1, 0.5]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(TEXTS, values, max_size=3),
    max_leaves=6,
)


@given(VALUES)
def test_yaml_is_read_back_as_it_was(value):
    text = as_yaml({"spec": value}) + "\n"
    assert json.dumps(yaml.safe_load(text)) == json.dumps({"spec": value})
    assert read_documents(text.encode(), "state") == [{"spec": value}]


def test_what_the_whole_log_lacks_is_said(run):
    remarks = run("state", "--at=2026-03-05", [CREATE, own_event("loss", at=1)]).err
    assert (
        "--at lies outside the log, which runs from 2026-03-04T05:00:00Z to 2026-03-04T05:00:01Z" in remarks
    )
    assert "the sidecar lost events" in remarks
