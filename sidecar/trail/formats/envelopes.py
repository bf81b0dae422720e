"""The events in one JSON value, however it wraps them.

There is one rule for all vendors: an object that reads as an Event is one, and any other object, array or
string of JSON is searched. The fields in which callers can put text of their own are never searched.
"""

import re
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec
from msgspec import Raw

from sidecar.codec.json_text import MAX_DEPTH, cut_below
from sidecar.gocompat.utf8 import repair_json
from sidecar.trail.entry import Entry, members_of
from sidecar.trail.formats.event import exact_entry, folded, repaired_entry
from sidecar.trail.formats.gke import converted_entry
from sidecar.trail.formats.lines import mentions_event, without_prefix


class Remains(NamedTuple):
    """The text of an event that is cut short, and the time that its envelope gives."""

    text: bytes
    time: Raw | None = None


# An event, what is left of one, or a problem in words.
Found = Entry | Remains | str

CUT_SHORT: Final = "the event is cut short"
DEEPEST_ENVELOPE: Final = 16

_SHORTEST_EVENT: Final = 32
_AS_WRITTEN: Final = (b'{"kind":"Event",', b'{"level":')  # alone, or in an EventList
_EVENT_KEYS: Final = frozenset({"auditid", "requesturi", "stagetimestamp"})
# By prefix, for the pipelines that flatten `requestObject.spec.text` into one key.
_CALLERS_TEXT: Final = re.compile(
    "requestobject|responseobject|responsestatus|requesturi|objectref|user|impersonateduser|auditid"
    "|annotations|labels|protopayload|diff$"
)
_MESSAGE_OR_EMPTY_LIST: Final = re.compile(
    rb'(?i)"(?:msg|message|log|(?:text|proto|json)Payload)":|\[\]|"EventList"'
)

_decode_elements: Final = msgspec.json.Decoder(list[Raw]).decode


def is_callers_text(key: str) -> bool:
    return _CALLERS_TEXT.match(folded(key)) is not None


def find_events(text: bytes, depth: int = 0) -> list[Found]:
    """Raises ValueError unless `text` is one JSON value. `depth` counts the envelopes around it."""
    if text.startswith(_AS_WRITTEN) and text.find(b"\n") in (-1, len(text) - 1):
        try:
            return [exact_entry(text)]
        except (ValueError, RecursionError):
            pass
    # kube-apiserver logs a patch as it was sent. A reader stricter than Go would let callers hide writes.
    text = repair_json(text)
    try:
        return _search(msgspec.json.format(text, indent=-1), depth)
    except RecursionError:
        found = _search(msgspec.json.format(cut_below(text, MAX_DEPTH), indent=-1), depth)
        return [*found, f"nested too deeply; only {MAX_DEPTH} levels were read"]


def describe_eventless(text: bytes) -> str | None:
    """What is wrong with a document that holds no event. None for a program's message or an empty result."""
    text = b"".join(text.split())
    if b'"involvedObject":' in text or b'"regarding":' in text:
        return "these are the Events that `kubectl get events` prints, and not audit events"
    if b'"kind":"Status"' not in text and _MESSAGE_OR_EMPTY_LIST.search(text):
        return None
    return "not an audit event, and there is none inside it"


def _search(text: bytes, depth: int) -> list[Found]:
    if len(text) < _SHORTEST_EVENT or not mentions_event(text):
        return []
    if depth > DEEPEST_ENVELOPE:
        return [f"an event may lie inside more than {DEEPEST_ENVELOPE} envelopes, and was not read"]
    if text.startswith(b"{"):
        return _search_object(text, depth)
    if text.startswith(b"["):
        return [found for item in _decode_elements(text) for found in _search(bytes(item), depth + 1)]
    return _search_string(msgspec.json.decode(text).encode(), depth)


def _search_string(line: bytes, depth: int) -> list[Found]:
    text = without_prefix(line)
    if text is None or b'":' not in text:
        return []
    try:
        return find_events(text, depth + 1)
    except ValueError:
        return [CUT_SHORT, Remains(text)]


def _search_object(text: bytes, depth: int) -> list[Found]:
    members = members_of(text)
    if "auditID" in members:
        with suppress(ValueError):
            return [exact_entry(text)]
    problems: list[Found] = []
    try:
        if entry := _altered_event(text, members):
            entry.original = text + b"\n"
            return [entry]
    except ValueError as error:
        problems = [f"not an audit event: {error}"]
    if {"kind", "apiVersion", "metadata"} <= members.keys() and "items" not in members:
        return problems  # an API object, all of which a caller wrote
    by_member = [
        _search(bytes(value), depth + 1) for key, value in members.items() if not is_callers_text(key)
    ]
    inside = _without_copies([found for found in by_member if found])
    return [_with_time(each, members) if isinstance(each, Remains) else each for each in inside] or problems


def _with_time(remains: Remains, envelope: dict[str, Raw]) -> Remains:
    times = (
        value for key, value in envelope.items() if folded(key) in ("time", "timestamp", "timegenerated")
    )
    return Remains(remains.text, remains.time or next(times, None))


def _altered_event(text: bytes, members: dict[str, Raw]) -> Entry | None:
    if "protoPayload" in members:
        return converted_entry(text)
    if "msg" in members and "stage" not in members:
        return None  # a server's message about a request
    return None if _EVENT_KEYS.isdisjoint(map(folded, members)) else repaired_entry(members)


def _without_copies(by_member: list[list[Found]]) -> list[Found]:
    """An envelope may hold an event twice, as text and parsed, or repeat one of its fields beside it."""
    if len(by_member) < 2:
        return by_member[0] if by_member else []
    entries = [(each, member) for member in by_member for each in member if isinstance(each, Entry)]
    if not entries:
        return by_member[0]
    longest, its_member = max(entries, key=lambda pair: len(pair[0].original))
    return [
        each
        for member in by_member
        for each in member
        if member is its_member or (isinstance(each, Entry) and each.audit_id.encode() not in longest.line)
    ]
