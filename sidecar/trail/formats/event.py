"""One JSON object as an Entry, with repairs to the fields that log pipelines change."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Final

import msgspec
from msgspec import Raw

from sidecar.audit.annotations import DAMAGED
from sidecar.audit.event import API_VERSION, NO_OBJECT, Event
from sidecar.audit.levels import Level
from sidecar.codec.json_text import MAX_DEPTH
from sidecar.support.cache import Cache
from sidecar.trail.entry import Entry, encode_members

_TYPE_FIELDS: Final = b'{"kind":"Event","apiVersion":"%s",' % API_VERSION.encode()
_NULL: Final = Raw(b"null")
_BODIES: Final = ("requestObject", "responseObject")
_TIMES: Final = ("requestReceivedTimestamp", "stageTimestamp")
_STRUCTURED: Final = ("user", "impersonatedUser", "sourceIPs", "objectRef", "responseStatus", "annotations")
_LEVELS: Final = {f'"{level}"'.encode() for level in Level}
_YEAR_5000: Final = 1e11

_MEMBER_START: Final = re.compile(r'\s*[{,]\s*"(\w+)"\s*:\s*')

_read_json: Final = json.JSONDecoder().raw_decode
_parse_time: Final = datetime.fromisoformat
_decode_entry: Final = msgspec.json.Decoder(Entry).decode


def _fold(name: str) -> str:
    """A field's name without what tables and search engines change: its case and its punctuation."""
    return re.sub("[^a-z]", "", name.lower())


folded: Final = Cache(_fold).get

_FIELD_NAMES: Final = {folded(name): name for name in Event.__struct_encode_fields__} | {
    "requestreceivedtime": "requestReceivedTimestamp",
    "stagereceivedtime": "stageTimestamp",
}


def exact_entry(line: bytes) -> Entry:
    """An event as an API server writes it, on one line. Anything else raises ValueError or RecursionError."""
    entry = _decode_entry(line)
    if not line.isascii():
        line.decode()  # msgspec does not check the bodies, which it only skips
    entry.time = time = _parse_time(entry.stage_timestamp)
    entry.received = received = _parse_time(entry.request_received_timestamp)
    if time.tzinfo is None or received.tzinfo is None:
        raise ValueError("a time has no zone")
    if entry.request_object == _NULL:
        entry.request_object = NO_OBJECT
    if entry.response_object == _NULL:
        entry.response_object = NO_OBJECT
    if line[0] != 0x7B or line[-2] != 0x7D or line[-1] != 0x0A:
        line = line.strip() + b"\n"
    entry.original = line
    entry.line = line if entry.kind or entry.api_version else _TYPE_FIELDS + line[1:]
    return entry


def repaired_entry(members: dict[str, Raw]) -> Entry:
    """The event that `members` were before a pipeline changed them. Raises ValueError if there is none."""
    event: dict[str, Any] = {"kind": "Event", "apiVersion": API_VERSION}
    for key, value in members.items():
        name = _FIELD_NAMES.get(folded(key), key)
        if value != _NULL and (name == key or name not in members):
            event[name] = value
    for name in event.keys() & _BODIES:
        event[name] = _unquoted(event[name])
    for name in event.keys() & _STRUCTURED:
        event[name] = _without_nulls(msgspec.json.decode(_unquoted(event[name])))
    if "user" not in event and not any("username" in folded(key) for key in members):
        event["user"] = {}  # as on a request that was not authenticated
    if not event.get("impersonatedUser"):
        event.pop("impersonatedUser", None)
    if isinstance(address := event.get("sourceIPs"), str):
        event["sourceIPs"] = [address]
    if isinstance(status := event.get("responseStatus"), dict):
        status.setdefault("metadata", {})
        if isinstance(code := status.get("code"), str | float):
            status["code"] = msgspec.convert(code, int, strict=False)
    event["level"] = _level(event, members)
    event |= _times(event, members)
    return exact_entry(encode_members(event))


def salvaged_entry(text: bytes, nearby_time: Raw | None) -> Entry | None:
    """What survives of an event that is cut short: its whole members, if they say who did what.

    The times come last in an event, so `nearby_time` usually has to stand in for them.
    """
    members: dict[str, Raw] = {}
    rest, at = text.decode(errors="replace"), 0
    with suppress(ValueError, RecursionError):
        while key := _MEMBER_START.match(rest, at):
            at = _read_json(rest, key.end())[1]
            members[key[1]] = Raw(rest[key.end() : at].encode())
    if not {"auditID", "verb", "user"} <= members.keys():
        return None
    note = "cut short"
    if members.keys().isdisjoint(_TIMES):
        members["stageTimestamp"], note = nearby_time or Raw(b"0"), "cut short, and its time is a guess"
    members["annotations"] = Raw(msgspec.json.encode({DAMAGED: note}))
    try:
        return repaired_entry(members)
    except (ValueError, RecursionError):
        return None


def _unquoted(value: Raw) -> Raw:
    """The object or array that a table keeps as a string of JSON, or else `value` itself."""
    if bytes(value).startswith((b'"{', b'"[')):
        with suppress(ValueError):
            return Raw(msgspec.json.format(msgspec.json.decode(value).encode(), indent=-1))
    return value


def _without_nulls(value: Any, depth: int = 0) -> Any:
    if not isinstance(value, dict) or depth == MAX_DEPTH:
        return value
    return {key: _without_nulls(member, depth + 1) for key, member in value.items() if member is not None}


def _level(event: dict[str, Any], members: dict[str, Raw]) -> Raw | Level:
    """A pipeline that puts a severity in `level` often keeps the audit level under a similar name."""
    for key, value in members.items():
        if "level" in key.lower() and bytes(value) in _LEVELS:
            return value
    if "responseObject" in event:
        return Level.REQUEST_RESPONSE
    return Level.REQUEST if "requestObject" in event else Level.METADATA


def _times(event: dict[str, Any], members: dict[str, Raw]) -> dict[str, str]:
    """Each time stands in for the other. Before Kubernetes 1.8 there was only `timestamp`."""
    known = [event[name] for name in _TIMES if name in event]
    known = known or [
        value for key, value in members.items() if folded(key) == "timestamp" and value != _NULL
    ]
    return {name: _rfc3339(event.get(name, known[0])) for name in _TIMES} if known else {}


def _rfc3339(raw: Raw) -> str:
    """A time with no zone is UTC, as API servers log it. A number counts from 1970, in s, ms, µs or ns."""
    value = msgspec.json.decode(raw)
    try:
        if isinstance(value, str) and not value.isdigit():
            time = datetime.fromisoformat(value.removesuffix(" UTC"))
            time = time.astimezone(UTC) if time.tzinfo else time
        else:
            seconds = float(value)
            while seconds > _YEAR_5000 and seconds < 1e20:
                seconds /= 1000
            time = datetime.fromtimestamp(seconds, UTC)
    except (ValueError, TypeError, OverflowError, OSError):
        raise ValueError(f"{str(value)[:40]!r} is not a time such as 2026-03-04T05:06:07Z") from None
    return time.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
