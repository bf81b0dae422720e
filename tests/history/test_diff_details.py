"""Diffs of texts, of secrets, of scaled objects and of bodies that are not whole."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.audit.annotations import BODY_CUT, BODY_PARTIAL, FINGERPRINTS
from sidecar.history.views.edits import edits
from tests.history.events import cart, event, scale, sidecar_event, write

HIDDEN = "[REDACTED]"


def stored(version, annotations=None, **spec):
    return event("update", at=version, responseObject=cart(version, **spec), annotations=annotations)


def test_every_edit_in_a_text_is_shown_by_line(diffs):
    old = "".join(f"line {number}\n" for number in range(1, 101))
    new = old.replace("line 2\n", "second\n").replace("line 90\n", "line 90\nserviceAccountName: admin\n")
    assert diffs(write(1, size=old), write(2, size=new))[1] == [
        "~ spec.size:",
        *["@ line 1", "line 1", "- line 2", "+ second", "line 3", "line 4"],
        *["@ line 89", "line 89", "line 90", "+ serviceAccountName: admin", "line 91", "line 92"],
    ]


@pytest.mark.parametrize("separator", [" ", "\n", ""])
@pytest.mark.parametrize("is_new", [True, False])
def test_no_length_hides_a_change(diffs, separator, is_new):
    old = separator.join(f"word{number}" for number in range(2000))
    new = old.replace("word3", "first", 1).replace("word1000", "middle" * 100).replace("word1990", "last")
    shown = "".join(diffs(stored(1) if is_new else stored(1, text=old), stored(2, text=new))[1])
    assert all(word in shown for word in ("first", "middle" * 100, "last"))
    assert is_new or not separator or len(shown) < 1200


@given(*[st.lists(st.sampled_from("abcdefgh"), max_size=30)] * 2)
def test_the_edits_turn_one_sequence_into_the_other(old, new):
    result = list(old)
    for edit in reversed(list(edits(old, new))):
        result[edit.old_start : edit.old_end] = new[edit.new_start : edit.new_end]
    assert result == new


@pytest.mark.parametrize(("replicas", "spec"), [(5, {"replicas": 5}), (0, {"replicas": 0}), (0, {})])
def test_scaling_is_shown_once_under_the_name_of_who_scaled(diffs, replicas, spec):
    assert diffs(stored(1, replicas=1), scale(2, replicas), stored(3, **spec, size=3))[1:] == [
        [f"~ spec.replicas: 1 → {replicas}"],
        ["+ spec.size: 3"],
    ]


def test_a_kind_may_keep_its_replicas_in_another_field(diffs):
    assert diffs(stored(1, size=1), scale(2, 4), scale(3, 5), stored(4, size=5, colour="red"))[1:] == [
        ["(the earlier count is not in the log)", "+ spec.replicas: 4"],
        ["~ spec.replicas: 4 → 5"],
        ["(spec.size is now 5, as an earlier write to scale set it)", '+ spec.colour: "red"'],
    ]


def test_scaling_back_is_a_change_too(diffs):
    assert diffs(stored(1, replicas=1), scale(2, 5), stored(3, replicas=1))[2] == ["~ spec.replicas: 5 → 1"]


def prints(key="key-1", **values):
    return {FINGERPRINTS: json.dumps({"key": key, "values": {f"spec.{k}": v for k, v in values.items()}})}


@pytest.mark.parametrize(
    ("annotations", "first_line"),
    [
        (prints(token="new"), "~ spec.token: the redacted value changed"),
        (prints(token="old"), "(no change, except to redacted values or bookkeeping)"),
        (
            prints("key-2", token="new"),
            "(cannot tell whether spec.token changed: the fingerprints were made with different keys)",
        ),
        (None, "(cannot tell whether spec.token changed: a fingerprint is missing)"),
        ({FINGERPRINTS: "{"}, "(cannot tell whether spec.token changed: a fingerprint is missing)"),
    ],
)
def test_a_fingerprint_tells_whether_a_secret_changed(diffs, annotations, first_line):
    log = stored(1, prints(token="old"), token=HIDDEN), stored(2, annotations, token=HIDDEN)
    assert diffs(*log)[1][0] == first_line


def test_a_secret_is_followed_when_its_item_moves(run):
    a, b, c = ({"name": name, "value": HIDDEN} for name in "abc")
    old = prints(**{"env[0].value": "a", "env[1].value": "b", "env[2].value": "c"})
    new = prints(**{"env[0].value": "b", "env[1].value": "rotated"})
    diff = run(
        "show", "--diff", "-ojson", [stored(1, old, env=[a, b, c]), stored(2, new, env=[b, c])]
    ).values[1]["diff"]
    assert [change for change in diff["changes"] if "after" in change] == [
        {"path": "spec.env[name=c].value", "before": HIDDEN, "after": HIDDEN}
    ]


def test_a_cut_subtree_is_no_change_unless_a_caller_wrote_the_marker(diffs):
    whole, cut = {"deep": {"a": 1}}, {BODY_CUT: "response: nested too deeply"}
    log = stored(1, **whole), stored(2, cut, deep="[CUT]", size=2), stored(3, **whole, size=2)
    note = "(spec.deep was cut from the log, and is not compared)"
    assert diffs(*log)[1:] == [[note, "+ spec.size: 2"], [note]]
    assert diffs(log[0], stored(2, deep="[CUT]"))[1] == ['~ spec.deep: {"a":1} → "[CUT]"']


def test_a_body_with_only_its_metadata_removes_nothing(diffs):
    partial = {"kind": "Cart", "metadata": cart(2, metadata={"labels": {"a": "b"}})["metadata"]}
    log = (
        stored(1, size=1),
        event("update", at=2, responseObject=partial, annotations={BODY_PARTIAL: "response"}),
    )
    assert diffs(*log)[1] == ["(only the metadata is in the log)", '+ metadata.labels.a: "b"']


@pytest.mark.parametrize("lag", [0.1, -0.1])
def test_kube_apiservers_record_of_the_same_write_casts_no_doubt(diffs, lag):
    ours = [sidecar_event("update", at=n, responseObject=cart(n, size=n)) for n in (1, 2, 3)]
    hollow = [event("update", at=n + lag, auditID=each["auditID"]) for n, each in enumerate(ours, 1)]
    shown = diffs(*ours, *hollow)
    assert ["~ spec.size: 1 → 2"] in shown
    assert ["~ spec.size: 2 → 3"] in shown
