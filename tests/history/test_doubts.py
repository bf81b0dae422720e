"""No answer says more than the log knows: gaps, writes that were left out, and what the sidecar hid."""

import json
import random

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.audit.annotations import (
    CONTENT_HIDDEN,
    CONTINUES,
    ESCROW,
    NEVER_SENT,
    OUTCOME_UNKNOWN,
    READ_BACK,
)
from sidecar.audit.chain import NO_DIGEST
from sidecar.audit.escrow import differences, seal
from sidecar.http.refusals import UNREACHABLE
from tests.history.events import (
    CARTS,
    cart,
    chained,
    compact,
    event,
    lines,
    own_event,
    sidecar_event,
    timestamp,
    write,
)
from tests.rig.server import Response

MISSED = "(may include earlier writes whose result is not in the log)"
NOT_ASKED = "(? marks what the patch did not ask for: the server did it, or a write that is not in the log)"


@pytest.fixture
def state(run):
    """The certainty and the spec of the one object, at some second."""

    def at(second, log, *flags):
        [found] = run("state", f"--at={timestamp(second)}", "-ojson", list(log), *flags).values
        return found["auditState"]["certainty"], found.get("spec")

    return at


UNREACHABLE_MESSAGE = json.loads(UNREACHABLE.status)["message"]


def stored(version, verb="update", generation=None, **fields):
    spec = fields.pop("spec")
    metadata = {"generation": generation} if generation else {}
    return event(verb, **{"at": version, "responseObject": cart(version, metadata=metadata, **spec)} | fields)


STORY = chained(write(1, "create", size=1), write(2, size=2), write(4, size=4, user="bob"), write(6, size=6))
WITHOUT_BOB = [STORY[0], STORY[1], STORY[3]]
HOLE = "the log has a gap: 2026-03-04T05:00:02Z to 2026-03-04T05:00:06Z: pod shop/web-0: 1 event missing"


def test_a_hole_in_the_chain_is_named_where_it_matters(run, diffs, state):
    assert diffs(*WITHOUT_BOB)[1:] == [["~ spec.size: 1 → 2"], [MISSED, f"({HOLE})", "~ spec.size: 2 → 6"]]
    assert [state(second, WITHOUT_BOB)[0] for second in (1, 5, 6)] == ["exact", "uncertain", "exact"]
    assert HOLE in run("show", "--user=bob", WITHOUT_BOB).err
    assert HOLE not in run("show", f"--since={timestamp(7)}", WITHOUT_BOB).err


def test_a_hole_casts_no_doubt_on_a_write_that_names_the_version_before_it(diffs, state):
    log = [*WITHOUT_BOB[:2], STORY[3] | {"requestObject": cart(2)}]
    assert diffs(*log)[2] == ["~ spec.size: 2 → 6"]
    assert state(5, log)[0] == "exact"


def test_a_hole_in_another_pods_chain_counts_too(diffs):
    first, _, last = chained(event(at=0), write(3, size=3), event(at=5), pod="shop/web-1")
    assert MISSED in diffs(first, last, *chained(write(1, size=1), write(6, size=6)))[1]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.sets(st.integers(1, 10)), st.integers())
def test_holes_are_found_in_any_order_and_repeats_make_none(run, removed, seed):
    log = [each for at, each in enumerate(chained(*(event(at=at) for at in range(12)))) if at not in removed]
    log += log[::3]
    random.Random(seed).shuffle(log)
    holes = sum(at - 1 not in removed for at in removed)
    remarks = run("show", log).err
    assert remarks.count("has a gap") == min(holes, 3)
    assert (f"has {holes - 3} more gap" in remarks) == (holes > 3)


@pytest.mark.parametrize(("kept", "certainty"), [(2, "exact"), (1, "uncertain")])
def test_the_next_run_says_where_a_killed_one_ended(state, kept, certainty):
    start = own_event("start", at=5)
    start["annotations"][CONTINUES] = f"1:shop-web-0-log:1:3:{NO_DIGEST}"
    log = chained(write(1, size=1), event(at=2))[:kept] + chained(start, run=2)
    assert state(5, log)[0] == certainty


def test_a_loss_reaches_back_to_the_checkpoint_before_it(state):
    log = chained(write(1, size=1), own_event("checkpoint", at=3), own_event("loss", at=6), write(7, size=7))
    assert [state(second, log)[0] for second in (2, 4, 7)] == ["exact", "uncertain", "exact"]


def test_a_joined_log_has_no_holes_where_the_sidecar_spoke_of_itself(run):
    log = chained(write(1, size=1), own_event("checkpoint", at=2), write(3, size=3))
    assert "missing" not in run("show", run("join", [], log).values).err


@pytest.mark.parametrize(("generation", "subresource"), [(3, ""), (2, "status")])
def test_a_jump_in_generation_shows_a_write_that_was_left_out(diffs, state, generation, subresource):
    log = (
        stored(1, generation=1, spec={"size": 1}),
        stored(5, generation=generation, subresource=subresource, spec={"size": 5}),
    )
    assert diffs(*log)[1] == [MISSED, f"(the generation went from 1 to {generation})", "~ spec.size: 1 → 5"]
    assert state(3, log)[0] == "uncertain"


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"colour": "red"}},
        {"kind": "Cart", "spec": {"colour": "red"}},
        [{"op": "test", "path": "/spec/size"}, {"op": "add", "path": "/spec/colour", "value": "red"}],
    ],
    ids=["merge", "apply", "JSON"],
)
def test_a_patch_is_not_blamed_for_what_it_did_not_ask_for(run, diffs, state, patch):
    log = [
        write(1, size=1, user="cyd"),
        stored(5, "patch", requestObject=patch, spec={"size": 5, "colour": "red"}),
    ]
    assert diffs(*log)[1] == [NOT_ASKED, '+ spec.colour: "red"', "? ~ spec.size: 1 → 5"]
    assert state(3, log)[0] == "uncertain"
    result = run("show", "--user=ana", "--changed=spec.size", log)
    assert (result.out, "cannot tell for 1 write" in result.err) == ("", True)


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": None},
        {"spec": {"a/b": None, "lines": [2]}},
        {"spec": {"$patch": "replace"}},
        {"spec": {"a/b": None, "$deleteFromPrimitiveList/lines": [1]}},
        {"kind": "Cart", "spec": {"lines": [2]}},
        [{"op": "replace", "path": "", "value": {}}],
        [
            {"op": "move", "from": "/spec/a~1b", "path": "/spec/lines/-"},
            {"op": "remove", "path": "/spec/lines/0"},
        ],
    ],
)
def test_a_patch_is_credited_with_all_that_it_reaches(diffs, state, patch):
    log = (
        stored(1, spec={"a/b": 1, "lines": [1]}),
        stored(5, "patch", requestObject=patch, spec={"lines": [2]}),
    )
    assert diffs(*log)[1] == ['- spec["a/b"]: 1', "~ spec.lines[0]: 1 → 2"]
    assert state(3, log)[0] == "exact"


def test_the_second_that_show_prints_includes_its_write(run):
    result = run("state", "--at=2026-03-04T05:00:07Z", [write(1, "create", size=1, at=7, took=0.1)])
    assert ("a/x: exact" in result.out, result.err) == (True, "audit-sidecar: 1 object: 1 exact\n")


@pytest.mark.parametrize("command", [["show", "--impersonated"], ["show", "--user=bob"], ["show"], ["state"]])
def test_a_log_that_cannot_know_of_impersonation_says_so(run, command):
    ours = [sidecar_event("update", auditID="id", responseObject=cart(1))]
    theirs = [event("update", auditID="id", user="bob", impersonatedUser={"username": "ana"})]
    assert "cannot show impersonation" in run(*command, ours).err
    joined = run(*command, run("join", theirs, ours).values)
    assert ("bob" in joined.out, "impersonation" in joined.err) == (True, False)


def hiding(version, spec, **annotations):
    return stored(
        version, user="eve", spec=spec, annotations={CONTENT_HIDDEN: "responseObject.spec"} | annotations
    )


@pytest.mark.parametrize(
    ("hidden", "plain"),
    [
        ({"image": "[REDACTED]"}, {"image": "EVIL"}),
        ({"image": "a [REDACTED] b"}, {"image": "a EVIL [REDACTED]"}),
        ({"image": "[REDACTED]"}, {"image": {"name": "EVIL"}}),
        ({"images": {"[REDACTED]": 1}}, {"images": {"EVIL": 1}}),
        ({"images": [{"name": "[REDACTED]", "n": 1}]}, {"images": [{"name": "EVIL", "n": 1}]}),
    ],
)
def test_a_hidden_value_is_marked_and_never_credited_to_the_next_writer(run, state, hidden, plain):
    log = [hiding(1, hidden), stored(2, spec=plain | {"size": 2})]
    assert run("show", log).lines[0].endswith("[incomplete: hidden in responseObject.spec]")
    diff = run("show", "--diff", "-ojson", log).values[1]["diff"]
    assert diff["changes"] == [{"path": "spec.size", "after": 2}]
    assert "EVIL" in str(diff["unattributed"])
    assert state(1, log)[0] == "approximate"


def test_a_planted_marker_takes_no_change_out_of_sight(diffs):
    log = stored(1, spec={"[REDACTED]": 1, "locked": True, "size": 1}), stored(2, spec={"size": 2})
    assert diffs(*log)[1][-2:] == ["? - spec.locked: true", "? ~ spec.size: 1 → 2"]


def test_the_escrow_key_reveals_what_was_hidden(run, diffs, state, tmp_path):
    for name in ("other.pem", "escrow.pem"):
        key = X25519PrivateKey.generate()
        (tmp_path / name).write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    lost = differences(["responseObject"], *(compact(cart(2, image=each)) for each in ("EVIL", "[REDACTED]")))
    escrow = {ESCROW: seal(lost, key.public_key().public_bytes_raw())}
    log = [stored(1, spec={"image": "good"}), hiding(2, {"image": "[REDACTED]"}, **escrow)]
    assert diffs(*log, flags=["--escrow-key=escrow.pem"])[1] == ['~ spec.image: "good" → "EVIL"']
    assert state(2, log, "--escrow-key=escrow.pem") == ("exact", {"image": "EVIL"})
    wrong = run("show", "--diff", "--escrow-key=other.pem", log)
    assert ("EVIL" in wrong.out, "the escrow is for another key" in wrong.err) == (False, True)


@pytest.mark.parametrize("verb", ["create", "delete", "deletecollection"])
@pytest.mark.parametrize("code", [499, 500, 503, 504])
def test_a_write_that_may_have_been_stored_is_not_called_failed(run, state, verb, code):
    log = [write(1, size=1), event(verb, at=2, code=code)]
    assert run("show", log).lines[1].endswith("[outcome unknown]")
    assert run("show", "--diff", "-ojson", log).values[1]["diff"]["outcome"] == "unknown"
    assert state(2, log)[0] == "uncertain"


def test_a_write_that_never_reached_the_server_has_failed(run, state):
    status = {"code": 503, "message": UNREACHABLE_MESSAGE}
    log = [write(1, size=1), event("update", at=2, responseStatus=status, annotations={NEVER_SENT: "true"})]
    assert run("show", log).lines[1].endswith(f"[failed: {json.loads(UNREACHABLE.status)['message']}]")
    assert state(2, log) == ("exact", {"size": 1})
    echoed = event("update", responseStatus=status, annotations={OUTCOME_UNKNOWN: "it timed out"})
    assert run("show", [echoed]).lines[0].endswith("[outcome unknown: it timed out]")


def test_a_generation_that_no_server_can_give_stops_no_command(run, state):
    log = [write(1, size=1), event("update", at=2, responseObject=cart(2, metadata={"generation": 2**70}))]
    assert run("show", "--diff", "-ojson", log).values[1]["diff"]["outcome"] == "unknown"
    assert state(2, log)[0] == "uncertain"


def test_a_message_alone_does_not_prove_that_a_write_failed(state):
    """Release 0.2.0 has no annotation for it, and a server can answer with any words."""
    status = {"code": 503, "message": UNREACHABLE_MESSAGE}
    assert state(2, [write(1, size=1), event("update", at=2, responseStatus=status)])[0] == "uncertain"


def test_an_object_that_was_read_back_at_its_version_is_the_result(run, diffs, state):
    log = [write(1, size=1), write(2, size=2, annotations={READ_BACK: "same-version"})]
    assert diffs(*log)[1] == ["~ spec.size: 1 → 2"]
    assert run("show", log).lines[1].endswith("[read back]")
    assert state(2, log) == ("exact", {"size": 2})
    assert "# as read back after ana's update" in run("state", log).out


def test_a_later_writers_change_in_a_read_back_is_not_credited_to_the_earlier(run, state):
    read = stored(3, at=2, spec={"size": 2, "colour": "red"}, annotations={READ_BACK: "other-version"})
    bobs = stored(
        3, "patch", user="bob", requestObject={"spec": {"colour": "red"}}, spec={"size": 2, "colour": "red"}
    )
    log = [write(1, size=1), read, bobs]
    _, anas_diff, bobs_diff = (each["diff"] for each in run("show", "--diff", "-ojson", log).values)
    assert (anas_diff["changes"], len(anas_diff["unattributed"])) == ([], 2)
    assert bobs_diff["changes"] == [{"path": "spec.colour", "after": "red"}]
    assert state(3, log)[0] == "exact"


def test_a_create_that_timed_out_has_the_object_that_was_found(run, state):
    annotations = {READ_BACK: "unknown-version", OUTCOME_UNKNOWN: "it timed out"}
    log = [write(1, "create", size=1, code=504, annotations=annotations)]
    assert run("show", log).lines[0].endswith("[outcome unknown: it timed out]  [read back]")
    assert state(1, log) == ("uncertain", {"size": 1})


def test_a_write_through_a_proxy_is_shown_once_with_what_it_sent(run):
    ended, running = (event("create", name, subresource="proxy", stage="ResponseStarted") for name in "xy")
    log = [ended, running, ended | {"stage": "ResponseComplete", "requestObject": {"spec": {"size": 1}}}]
    first, second = run("show", log).lines
    assert (first.endswith("a/x"), second.endswith("a/y  [started]")) == (True, True)
    assert "spec.size: 1" in run("show", "--diff", log).out
    assert len(run("show", "--all-stages", log).lines) == 3


CUT = compact(event("delete", user="bob", at=9, responseObject=cart(1))).partition(b'"requestReceived')[0]


@pytest.mark.parametrize(
    ("line", "second"),
    [
        (CUT + b"\n", 1),
        (lines({"properties": {"log": CUT.decode() + '"requestReceivedTimestamp":"2026-03'}}), 1),
        (lines({"time": timestamp(9), "properties": {"log": CUT.decode()}}), 9),
    ],
    ids=["a line", "in an envelope", "in an envelope with a time"],
)
def test_what_survives_of_an_event_is_shown_as_damaged(run, line, second):
    log = lines(write(1, "create", size=1)) + line
    result = run("show", log)
    assert result.lines[1] == (
        f"2026-03-04T05:00:0{second}Z  bob           delete  200  carts.shop.example a/x"
        "  [damaged: cut short, and its time is a guess]"
    )
    assert (result.status, "1.log:2: the event is cut short" in result.err) == (1, True)
    assert "a/x: uncertain" in run("state", log).out


def test_a_real_sidecars_read_back_and_escrow_give_the_exact_object(run, start_pod, tmp_path):
    key = X25519PrivateKey.generate()
    (tmp_path / "escrow.pem").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    public = tmp_path / "public.pem"
    public.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    pod = start_pod(f"--audit-escrow-key-file={public}", policy="RequestResponse")
    whole = cart(7, password="made.up/word:9", run="made.up/word:9")
    abridged = {"kind": "PartialObjectMetadata", "metadata": whole["metadata"]}
    pod.server.handler = lambda request: Response(200, whole if request.method == "GET" else abridged)
    pod.sidecar.event_for(pod.aggregator().request("PATCH", f"{CARTS}/x", {"spec": whole["spec"]}))

    [line] = run("show", "--writes", pod.sidecar.log_path).lines
    assert ("[incomplete: hidden in " in line, line.endswith("[read back]")) == (True, True)
    [hidden], [revealed] = (
        run("state", "-ojson", pod.sidecar.log_path, *flags).values
        for flags in ([], ["--escrow-key=escrow.pem"])
    )
    assert (hidden["auditState"]["certainty"], revealed["auditState"]["certainty"]) == (
        "approximate",
        "exact",
    )
    assert revealed["spec"] == whole["spec"]
