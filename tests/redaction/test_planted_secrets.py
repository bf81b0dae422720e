"""A secret planted at any covered place, in any encoding, shows up nowhere."""

import json

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from tests.recording.exchanges import (
    CARTS,
    ENCODINGS,
    HIDDEN,
    LAST_APPLIED,
    SECRETS,
    cart,
    envelope,
    examine,
    failure,
    message,
    stored,
)
from tests.redaction.made_up import NAMES, TEXTS, b64, jwt, letters, private_key, reveals
from tests.rig.receiver import Receiver
from tests.rig.server import Response
from tests.rig.waiting import wait_until

PLANTED = "hunter2"

noise = st.text('x"\\/\n<é😀 ,:{]', max_size=4)
names = st.sampled_from(NAMES).flatmap(lambda name: st.sampled_from([name, name.upper(), name.lower()]))
TOKENS = [f"ghp_{PLANTED}{letters(29)}", jwt() + PLANTED, private_key().replace("\n", f"\n{PLANTED}", 1)]


@st.composite
def plantings(draw):
    """A URL, a secret, an object that holds it, and the keys and indexes that lead to it."""
    secret = draw(noise) + PLANTED + draw(noise)
    key = draw(names)
    kinds = ["key", "variable", "manifest", "resource", "argument", "text", "base64", "token", "repeat"]
    match draw(st.sampled_from(kinds)):
        case "argument":
            value, steps = {"args": ["-v", f"--{key}", secret]}, []
        case "text":
            secret = PLANTED
            value, steps = {"file": draw(st.sampled_from(TEXTS)).replace("§", secret)}, ["file"]
        case "base64":
            secret = PLANTED
            value, steps = {"blob": b64(draw(st.sampled_from(TEXTS)).replace("§", secret))}, ["blob"]
        case "token":
            secret = draw(st.sampled_from(TOKENS))
            value, steps = {"note": f"{draw(noise)} {secret} {draw(noise)}"}, ["note"]
        case "repeat":
            value, steps = {"copy": draw(st.sampled_from([str, b64]))(secret), key: secret}, []
        case "resource":
            field = draw(st.sampled_from(["data", "stringData"]))
            return SECRETS, secret, stored() | {field: {"k": secret}}, [field, "k"]
        case "key":
            value, steps = {key: secret}, [key]
        case "variable":
            value, steps = {"name": key, "value": secret}, []
        case "manifest":
            value, steps = {"kind": "Secret", "data": {"k": secret}}, []
    for _ in range(draw(st.integers(0, 3))):
        # The larger sizes change how a body is walked, and then where.
        filler = ["filler"] * draw(st.sampled_from([0, 0, 0, 1000, 15_000]))
        if draw(st.booleans()):
            value, steps = [value, *filler], [0, *steps]
        else:
            value, steps = {"more": filler, "inner": value}, ["inner", *steps]
    return CARTS, secret, stored(value), ["spec", *steps]


@st.composite
def exchanges(draw):
    """A method, a URL, a status code, and the two bodies."""
    url, secret, holder, steps = draw(plantings())
    sent, answered = (ENCODINGS[draw(st.sampled_from(sorted(ENCODINGS)))] for _ in range(2))
    copy = json.dumps(holder)
    match draw(st.sampled_from(["write", "list", "table", "patch", "applied", "echo", "dump", "protobuf"])):
        case "write":
            return draw(st.sampled_from(["POST", "PUT", "PATCH"])), url, 200, sent(holder), answered(holder)
        case "list":
            return "GET", url, 200, None, answered({"kind": "List", "items": [stored(), holder]})
        case "table":
            table = {"kind": "Table", "rows": [{"cells": ["c-1", secret], "object": holder}]}
            return "GET", url, 200, None, answered(table)
        case "patch":
            value, pointer = holder, ""
            for step in steps[: draw(st.integers(0, len(steps)))]:
                value, pointer = value[step], f"{pointer}/{step}"
            patch = [{"op": "replace", "path": pointer, "value": value}]
            return "PATCH", f"{url}/c-1", 200, sent(patch), answered(holder)
        case "applied":
            applied = stored(annotations={LAST_APPLIED: copy})
            return "POST", url, 201, sent(applied), answered(applied)
        case "echo":
            quoted = draw(st.sampled_from([secret, json.dumps(secret, ensure_ascii=False)]))
            refusal = failure(f"webhook denied {quoted}", ("spec", f"{quoted} is weak"))
            return "POST", url, 422, sent(holder), answered(refusal)
        case "dump":
            refusal = failure(f"patch: Invalid value: {json.dumps(copy)}: unknown field")
            return "PATCH", f"{url}/c-1", 422, sent(cart()), answered(refusal)
        case "protobuf":
            body = envelope("Cart", (1, message((12, message((1, LAST_APPLIED), (2, copy))))), (2, secret))
            return "POST", url, 201, body, body


@settings(max_examples=250, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
@given(exchanges(), st.booleans(), st.booleans())
def test_no_finding_holds_a_planted_secret(exchange, record, omit):
    method, url, code, request, response = exchange
    outcome = examine(request, response, method=method, url=url, code=code, record=record, omit=omit)
    assert not reveals(outcome.everything, PLANTED)
    assert not outcome.omitted
    assert HIDDEN in outcome.everything or not record


def headers_of(body):
    labels = {"Content-Type": body.content_type, "Content-Encoding": body.content_encoding}
    return [(name, value.decode()) for name, value in labels.items() if value]


def test_no_output_of_the_sidecar_holds_a_planted_secret(start_pod, tmp_path):
    with Receiver() as receiver:
        pod = start_pod(
            f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}",
            f"--audit-webhook-spool-dir={tmp_path / 'spool'}",
            "--audit-webhook-batch-max-wait=50ms",
            "--audit-read-event-limit=8Mi",
            policy="RequestResponse",
        )
        client, audit_ids = pod.aggregator(), []

        @settings(max_examples=60, suppress_health_check=[HealthCheck.too_slow])
        @given(exchanges(), st.sampled_from(NAMES))
        def send(exchange, parameter):
            method, url, code, request, response = exchange
            # The bodies of a failed write are left out if they unpack to much more than was sent.
            assume(code < 400 or not (request.content_encoding or response.content_encoding))
            pod.server.handler = lambda _: Response(code, response.data, headers_of(response))
            sent = (request.data, headers_of(request)) if request else ()
            reply = client.request(method, f"{url}?{parameter}={PLANTED}", *sent)
            assert (reply.status, reply.body) == (code, response.data)
            assert pod.server.requests[-1].target.endswith(PLANTED)
            audit_ids.append(reply.audit_id)

        send()
        final = pod.sidecar.wait_for_events(len(audit_ids), stage="ResponseComplete")
        wait_until(lambda: len(receiver.events) >= 2 * len(audit_ids), "the webhook's events")

    assert all("audit-sidecar/redacted" in event["annotations"] for event in final)
    outputs = {
        "log": pod.sidecar.log_path.read_bytes(),
        "webhook": b"".join(post.body for post in receiver.posts),
        "metrics": pod.sidecar.admin("/metrics").body,
        "stderr": pod.sidecar.stderr().encode(),
        "stdout": pod.sidecar.stdout(),
    }
    assert [name for name, output in outputs.items() if PLANTED.encode() in output] == []


def test_the_sidecar_follows_its_redaction_file_and_keeps_the_last_good_one(start_pod, tmp_path):
    rules = tmp_path / "redaction.yaml"
    rules.write_text("rules: []")
    pod = start_pod(f"--audit-redaction-file={rules}")
    client = pod.aggregator()

    def logged_pin():
        reply = client.request("POST", CARTS, cart({"pin": "1234"}, name="x"))
        return pod.sidecar.event_for(reply)["requestObject"]["spec"]["pin"]

    assert logged_pin() == "1234"
    rules.write_text("rules: [{redact: [spec.pin]}]")
    pod.sidecar.wait_for_stderr("reloaded the redaction")
    assert logged_pin() == HIDDEN
    rules.write_text("rules: [{redact: spec.pin}]")
    pod.sidecar.wait_for_stderr("not in force")
    assert logged_pin() == HIDDEN
