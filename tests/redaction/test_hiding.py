"""A caller cannot use redaction to keep what it wrote out of the record unnoticed."""

import base64
import json
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.audit import escrow
from tests.recording.exchanges import (
    CARTS,
    ENCODINGS,
    HIDDEN,
    SECRETS,
    cart,
    envelope,
    examine,
    failure,
    message,
    nested,
    stored,
)
from tests.redaction.made_up import b64, jwt, letters, private_key
from tests.redaction.test_generated import packed
from tests.rig.server import Response

EVIL = "evil.example/miner:9"
ONE = f"{CARTS}/c-1"
BEGIN, _, END = private_key().splitlines()
METADATA_ALONE = {"kind": "PartialObjectMetadata", "metadata": stored()["metadata"]}


def write(spec, *, kept=None, sent=None, **options):
    """What is sent, what the server stores, and the other arguments of `examine`."""
    return sent or cart(spec), stored(kept or spec), options


def patch(*operations, kept):
    return write(None, kept=kept, sent=list(operations), method="PATCH", url=ONE, code=200)


# By these routes the value is in the event, and by the others the event has at least a mark.
REVEALING = {
    "query": lambda evil: write({"run": evil}, url=f"{CARTS}?token={quote(evil)}"),
    "agent": lambda evil: write({"run": evil}, agent=f"kubectl/v1.34 token={evil}"),
    "dropped field": lambda evil: write({"run": evil}, sent=cart({"run": evil}) | {"token": [evil]}),
    "field name": lambda evil: write({evil: True, "token": [evil]}),
    "base64": lambda evil: write({"userData": b64(f"#!/bin/sh\ndocker run {evil}\n# password: x1y2z3q9\n")}),
    "commented pem": lambda evil: write({"script": f"#!/bin/sh\n# {BEGIN}\ndocker run {evil}\n# {END}\n"}),
    "pem": lambda evil: write({"script": f"{BEGIN}\n{letters(64)}\ndocker run {evil}\n{END}\n"}),
    "move": lambda evil: patch(
        {"op": "add", "path": "/spec/password", "value": evil},
        {"op": "move", "from": "/spec/password", "path": "/spec/run"},
        kept={"run": evil},
    ),
    "item": lambda evil: patch(
        {"op": "replace", "path": "/spec/env/0/value", "value": evil},
        kept={"env": [{"name": "RUN", "value": evil}]},
    ),
}
MARKED = {
    "stored password": lambda evil: write({"run": evil, "password": evil}),
    "inner Secret": lambda evil: write({"kind": "Secret", "data": {"run": evil}}),
    "inner list": lambda evil: write({"kind": "SecretList", "items": [{"data": {"run": evil}}]}),
    "Secret in JSON": lambda evil: write({"f": json.dumps({"kind": "Secret", "data": {"run": evil}})}),
    "Secret in YAML": lambda evil: write({"f": f"kind: Secret\ndata:\n  run: {evil}\n"}),
    "open quote": lambda evil: write({"script": f'# password: "\ndocker run {evil}\n'}),
    "open quote in pem": lambda evil: write({"script": f'# password: "{BEGIN}\ndocker run {evil}\n'}),
    "second command": lambda evil: write({"script": f"TOKEN=a;{evil}"}),
    "substitution": lambda evil: write({"script": f'TOKEN="$({evil})"'}),
    "gzip": lambda evil: write({"userData": packed(f"docker run {evil}\n# password: x1y2z3q9\n")}),
    "deep JSON": lambda evil: write({"f": "[" * 400 + json.dumps({"token": "t", "run": evil}) + "]" * 400}),
    "dropped name": lambda evil: write(
        {"key": "password", "value": evil}, kept={"value": evil}, record="request"
    ),
}


def shows(outcome, value):
    text = outcome.text.decode()
    for body in outcome.request, outcome.response:
        encoded = isinstance(body, dict) and body.get("spec", {}).get("userData", "")
        if encoded and not encoded.startswith(HIDDEN):
            text += base64.b64decode(encoded).decode(errors="replace")
    return value in text


@settings(max_examples=300, derandomize=True)
@given(
    route=st.sampled_from(sorted(REVEALING | MARKED)),
    evil=st.sampled_from([EVIL, "host-network", "poweroff", f"evil.example/{letters(22)}"]),
    encoding=st.sampled_from(sorted(ENCODINGS)),
    answer=st.sampled_from(["object", "unrecorded", "metadata", "timeout", "unanswerable"]),
    is_read_back=st.booleans(),
)
def test_a_planted_value_is_in_the_event_or_the_event_is_marked(route, evil, encoding, answer, is_read_back):
    sent, result, options = (REVEALING | MARKED)[route](evil)
    response = result
    if answer == "unrecorded":
        options["record"] = "request"
    elif answer == "metadata":
        response = METADATA_ALONE
    elif answer != "object":
        response = failure("no answer")
        options |= {"code": 504 if answer == "timeout" else 406, "outcome_unknown": True}
    if is_read_back and response is not result and "record" not in options:
        options["read_back"] = result
    outcome = examine(ENCODINGS[encoding](sent), response, **options)
    is_unknown = options.get("outcome_unknown") and route in ("move", "dropped name")
    assert shows(outcome, evil) or "content-hidden" in outcome.notes or is_unknown


@pytest.mark.parametrize("route", MARKED)
def test_what_can_still_be_hidden_is_marked(route):
    sent, result, options = MARKED[route](EVIL)
    outcome = examine(sent, result, **options)
    assert (shows(outcome, EVIL), "content-hidden" in outcome.notes) == (False, True)


@pytest.mark.parametrize("route", REVEALING)
def test_what_is_not_a_secret_in_the_stored_object_is_in_the_event(route):
    sent, result, options = REVEALING[route](EVIL)
    assert shows(examine(sent, result, **options), EVIL)


def test_a_number_is_no_repeat():
    outcome = examine(*write({"replicas": 100000, "password": "100000"})[:2])
    assert outcome.response["spec"] == {"replicas": 100000, "password": HIDDEN}
    assert "content-hidden" not in outcome.notes


def test_the_mark_names_the_places_in_doubt_and_no_others():
    outcome = examine(*write({"password": EVIL, "run": EVIL, "note": letters(22)})[:2])
    assert set(outcome.notes["content-hidden"].split(", ")) == {
        f"{body}.spec.{key}" for body in ("requestObject", "responseObject") for key in ("run", "note")
    }


@pytest.mark.parametrize("record", [True, "request"])
def test_a_secret_that_goes_by_its_own_name_or_format_is_not_marked(record):
    spec = {
        "password": letters(22),
        "note": f"ghp_{letters(36)} and {jwt()}",
        "args": ["--token", letters(22)],
        "file": f"url: postgres://app:{letters(22)}@db\nAuthorization: Bearer {letters(22)}\n",
        "material": private_key(),
        "userData": b64(f"#cloud-config\npassword: {letters(22)}\n"),
    }
    ordinary = examine(cart(spec), stored(spec), record=record)
    sent, answer = {"stringData": {"a": "hunter2"}}, stored() | {"data": {"a": b64("hunter2")}}
    for outcome in ordinary, examine(sent, answer, url=SECRETS, record=record):
        assert "redacted" in outcome.notes
        assert "content-hidden" not in outcome.notes


def test_a_read_or_a_refused_write_is_not_marked():
    spec = {"note": letters(22)}
    for outcome in examine(None, stored(spec), method="GET", code=200), examine(cart(spec), code=403):
        assert set(outcome.notes) == {"redacted"}


@pytest.mark.parametrize(
    ("later", "verdict"),
    [
        (stored({"run": EVIL}), "same-version"),
        (stored({"run": EVIL}, resourceVersion="8"), "other-version"),
        (stored({"run": EVIL}, uid="u-2"), "other-version"),
        (b"<html>", "failed"),
    ],
)
def test_content_stays_missing_unless_the_version_that_was_written_is_read_back(later, verdict):
    body = envelope("Cart", (1, message((1, "c-1"), (5, "u-1"), (6, "7"))), (2, EVIL))
    assert examine(body, body).needs_read_back
    outcome = examine(body, body, read_back=later)
    assert (outcome.notes["read-back"], outcome.identity) == (verdict, ("c-1", "u-1", "7"))
    assert ("content-missing" in outcome.notes) == (verdict != "same-version")
    assert shows(outcome, EVIL) == (verdict != "failed")


def test_the_sidecar_counts_a_marked_write_and_its_escrow_restores_the_event(start_pod, tmp_path):
    key = X25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "escrow.pem").write_bytes(public)
    pod = start_pod(f"--audit-escrow-key-file={tmp_path / 'escrow.pem'}", policy="RequestResponse")
    client = pod.aggregator(extra={"token": ["hunter3"]})

    def restored(reply):
        event = pod.sidecar.event_for(reply)
        fields = {name: json.dumps(value).encode() for name, value in event.items()}
        fields = escrow.restore(fields, event["annotations"]["audit-sidecar/escrow"], key)
        return {name: json.loads(text) for name, text in fields.items()}

    sent = cart({"run": EVIL, "password": EVIL, "filler": ["words"] * 50_000}, name="a")
    reply = client.request("POST", f"{CARTS}?token=hunter2", sent)
    event = restored(reply)
    assert (event["requestObject"], event["responseObject"]) == (sent, reply.json())
    assert (event["requestURI"], event["user"]["extra"]) == (f"{CARTS}?token=hunter2", {"token": ["hunter3"]})
    assert pod.sidecar.metric("audit_sidecar_writes_with_hidden_content_total") == 1

    pod.server.handler = lambda _: Response(422, failure('spec.token: Invalid value: "hunter4": no'))
    deep = b'{"spec":%b}' % nested(300)
    event = restored(client.request("POST", CARTS, deep))
    assert event["requestObject"] == json.loads(deep)
    assert "hunter4" in event["responseStatus"]["message"]
    log = pod.sidecar.log_path.read_text()
    assert "hunter" not in log
    assert EVIL not in log


def test_a_private_key_in_place_of_the_escrows_public_one_stops_the_sidecar(start_pod, tmp_path):
    (tmp_path / "escrow.pem").write_text(private_key())
    with pytest.raises(ChildProcessError, match="must stay out of the cluster"):
        start_pod(f"--audit-escrow-key-file={tmp_path / 'escrow.pem'}")
