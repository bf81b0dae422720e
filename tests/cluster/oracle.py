"""What our event must be, given the server's own.

Everything not named in this file must be equal. The allowances at the top hold for every request; those at
the bottom hold only for the cases that ask for them.
"""

import copy
import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sidecar.audit.annotations import (
    BODY_CUT,
    BODY_OMITTED,
    BODY_PARTIAL,
    CONTENT_MISSING,
    DUPLICATE_KEYS,
    EVENT_ID,
    FINGERPRINTS,
    READ_BACK,
    REDACTED,
)
from tests.rig.audit_log import read_events

_TIMESTAMPS = ("requestReceivedTimestamp", "stageTimestamp")
_WRITES = ("create", "update", "patch", "delete")
# Only the server knows why it allowed a request and where the time went.
_SERVER_ANNOTATIONS = ("authorization.k8s.io/", "apiserver.latency.k8s.io/")


class Window:
    """The events that a log has gained since this was made."""

    def __init__(self, log):
        self._path = log.log_path
        self._offset = self._path.read_bytes().rfind(b"\n") + 1 if self._path.exists() else 0

    def events(self):
        return read_events(self._path, self._offset)


def is_final(event):
    """A failed authentication ends at ResponseStarted; a watch goes on from there."""
    if event["stage"] == "ResponseStarted":
        return event["responseStatus"]["code"] == 401
    return event["stage"] != "RequestReceived"


@dataclass
class Facts:
    """What the client knows of a request, independently of both logs."""

    sent: Any = None  # The request body as a JSON value.
    written: dict | None = None  # The metadata of the object that a write was answered with.
    refusal: dict | None = None  # The Status that a failed request was answered with.


def assert_equivalent(ours, native, facts, allowances=()):
    ours, expected = copy.deepcopy(ours), copy.deepcopy(native)
    _two_clocks(ours, expected)
    _own_annotations(ours, expected)
    if is_final(native):
        _named_by_the_response(expected, facts)
        _delete_options_as_sent(ours, expected)
        _no_bodies_without_credentials(ours, expected, facts)
        _read_back(ours, expected, facts)
        for allowance in allowances:
            allowance(ours, expected, facts)
    differences = [
        f"{path}: ours {a!r:.300}, native {b!r:.300}" for path, a, b in _differences(ours, expected)
    ]
    assert not differences, "\n".join([f"{native['verb']} at {native['stage']}", *differences])


def _differences(ours, expected, path=""):
    """Stricter than `==`, for which true is 1. An ellipsis stands for an absent field."""
    if isinstance(ours, dict) and isinstance(expected, dict):
        for key in ours | expected:
            yield from _differences(ours.get(key, ...), expected.get(key, ...), f"{path}.{key}")
    elif isinstance(ours, list) and isinstance(expected, list) and len(ours) == len(expected):
        for index, pair in enumerate(zip(ours, expected, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif ours != expected or isinstance(ours, bool) != isinstance(expected, bool):
        yield path, ours, expected


def _two_clocks(ours, expected):
    received, staged = (ours.pop(field) for field in _TIMESTAMPS)
    natively_received, _ = (expected.pop(field) for field in _TIMESTAMPS)
    assert re.fullmatch(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z){2}", received + staged)
    assert received == staged if ours["stage"] == "RequestReceived" else received <= staged
    # The request reaches the sidecar first.
    head_start = datetime.fromisoformat(natively_received) - datetime.fromisoformat(received)
    assert 0 <= head_start.total_seconds() < 30


def _own_annotations(ours, expected):
    assert ours["annotations"].pop(EVENT_ID)
    native = expected.get("annotations", {})
    expected["annotations"] = {k: v for k, v in native.items() if not k.startswith(_SERVER_ANNOTATIONS)}


def _named_by_the_response(expected, facts):
    if expected["verb"] in _WRITES and expected["responseStatus"]["code"] < 300:
        fields = ("name", "uid", "resourceVersion")
        expected["objectRef"] |= {field: facts.written[field] for field in fields if facts.written.get(field)}


def _read_back(ours, expected, facts):
    """Where a write is answered with a summary, the server logs that, and we log the object."""
    if expected["verb"] not in _WRITES or expected["level"] != "RequestResponse":
        return
    if expected.get("responseObject", {}).get("kind") in ("Table", "PartialObjectMetadata"):
        assert ours["annotations"].pop(READ_BACK) == "same-version"
        assert ours["responseObject"]["spec"] == facts.sent["spec"]
        assert ours["responseObject"]["metadata"]["uid"] == facts.written["uid"]
        expected["responseObject"] = ours["responseObject"]


def _delete_options_as_sent(ours, expected):
    """The server fills in the kind and version that the client left out."""
    if expected["verb"].startswith("delete") and "requestObject" in expected:
        for field in {"kind", "apiVersion"} - ours.get("requestObject", {}).keys():
            del expected["requestObject"][field]


def _no_bodies_without_credentials(ours, expected, facts):
    if expected["user"].get("username", "system:anonymous") != "system:anonymous":
        return
    withheld = ["request"] if facts.sent and _records_requests(expected) else []
    withheld += ["response"] if expected.pop("responseObject", None) else []
    if withheld:
        reasons = (f"{side}: the caller has no credentials" for side in withheld)
        expected["annotations"][BODY_OMITTED] = "; ".join(reasons)


def _records_requests(event):
    return event["level"] != "Metadata"


def as_sent(ours, expected, facts):
    """The server prunes a body, and drops one that it refuses unread. We record what was sent."""
    if _records_requests(expected):
        assert expected.get("requestObject") != facts.sent, "this case needs no allowance"
        expected["requestObject"] = facts.sent


def request_omitted(ours, expected, facts):
    """Both leave the body out, and we say why."""
    if _records_requests(expected):
        assert ours["annotations"].pop(BODY_OMITTED).startswith("request: ")


def response_omitted(ours, expected, facts):
    """Both leave the body out, and we say why."""
    if expected["level"] == "RequestResponse":
        assert ours["annotations"].pop(BODY_OMITTED).startswith("response: ")


def never_sent(ours, expected, facts):
    """The server logs the object that a HEAD asks about, though it does not send it."""
    if expected["level"] == "RequestResponse":
        del expected["responseObject"]


def redacted(ours, expected, facts):
    """Wherever the server logs the password, we log the marker, and say that we did."""
    text, password = json.dumps(expected), facts.sent["spec"]["password"]
    if password in text:
        expected |= json.loads(text.replace(password, "[REDACTED]"))
        assert ours["annotations"].pop(REDACTED)
        ours["annotations"].pop(FINGERPRINTS, None)


def too_deep(ours, expected, facts):
    """Receivers drop a whole batch over one deep body, so we cut its deepest part and say so."""
    if _records_requests(expected):
        deepest_kept = expected["requestObject"]
        for _ in range(199):
            deepest_kept = deepest_kept["a"]
        deepest_kept["a"] = "[CUT]"
        expected["annotations"][BODY_CUT] = "request: nested more than 200 levels deep"
    if expected["level"] == "Request":
        assert ours["annotations"].pop(CONTENT_MISSING)


def duplicates_noted(ours, expected, facts):
    if _records_requests(expected):
        expected["annotations"][DUPLICATE_KEYS] = "request"


def named_as_sent(ours, expected, facts):
    """The server takes no name from a body that it refuses while decoding. We cannot tell when that was."""
    assert "name" not in expected["objectRef"], "this case needs no allowance"
    expected["objectRef"]["name"] = facts.sent["metadata"]["name"]


def refusal_as_answered(ours, expected, facts):
    """The server's log misses a Status written outside content negotiation. We record what the client got."""
    assert "message" not in expected["responseStatus"], "this case needs no allowance"
    expected["responseStatus"] |= {field: facts.refusal[field] for field in ("status", "message", "reason")}
    if expected["level"] == "RequestResponse":
        expected["responseObject"] = facts.refusal


def partial(ours, expected, facts):
    """Without a type's schema, protobuf shows only its kind and metadata."""
    sides = [side for side in ("request", "response") if f"{side}Object" in expected]
    if len(sides) == 2:  # the object of a write is then read back as JSON
        expected["annotations"][READ_BACK] = "same-version"
        sides.remove("response")
    for side in sides:
        del expected[f"{side}Object"]["spec"]
    if sides:
        expected["annotations"][BODY_PARTIAL] = ", ".join(sides)
    if expected["level"] == "Request" and sides:
        assert ours["annotations"].pop(CONTENT_MISSING)


def untyped_items(ours, expected, facts):
    """Protobuf does not carry the kind of a list's items."""
    for item in expected.get("responseObject", {}).get("items", ()):
        del item["kind"], item["apiVersion"]


def options_version_as_sent(ours, expected, facts):
    """For DeleteOptions in protobuf the server logs a version that exists only in its memory."""
    if _records_requests(expected):
        assert expected["requestObject"]["apiVersion"] == "meta.k8s.io/__internal"
        expected["requestObject"]["apiVersion"] = "{apiGroup}/{apiVersion}".format(**expected["objectRef"])
