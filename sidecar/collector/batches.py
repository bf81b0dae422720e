"""Reads the events in a POSTed EventList, and keeps each one's bytes as they came.

An event's bodies are never decoded. The rest of it takes up to twenty times its size once it is, so that
part is measured first.
"""

from typing import Final, Generic, Literal, TypeVar

import msgspec
from msgspec import Raw

from sidecar.audit.event import NO_OBJECT
from sidecar.audit.levels import Level, Stage
from sidecar.codec.json_text import MAX_DEPTH, cut_below
from sidecar.config.memory import MIB
from sidecar.gocompat.utf8 import repair_json
from sidecar.trail.decoding import decode_event
from sidecar.trail.entry import Entry
from sidecar.trail.formats.event import exact_entry

MAX_BATCH_BYTES: Final = 64 * MIB  # an event can have two bodies of 20 MiB
# Outside the bodies. Either is enough for about 25,000 events.
MAX_DECODED_VALUES: Final = 1_000_000
MAX_DECODED_BYTES: Final = 32 * MIB

# Only kube-apiserver's events need repairs, and their bodies have at most 3 MiB.
_MAX_REPAIRED_BYTES: Final = 4 * MIB
_REPAIR_STEP_BYTES: Final = 64 * 1024
_MAX_CUT_PUNCTUATION: Final = 8_000_000  # cutting goes through these one by one, while all senders wait

T = TypeVar("T")


class BatchRefused(Exception):
    """An HTTP status other than 200, and its reason for the sender and the operator."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class _EventList(msgspec.Struct, Generic[T]):
    kind: Literal["EventList"]
    items: list[T] | None = None


class _Bodies(msgspec.Struct, rename="camel", gc=False):
    # Required, so that a long list of anything but events fails at its first item.
    level: Level
    stage: Stage
    request_object: Raw = NO_OBJECT
    response_object: Raw = NO_OBJECT


_decode_items: Final = msgspec.json.Decoder(_EventList[Raw]).decode
_decode_bodies: Final = msgspec.json.Decoder(_EventList[_Bodies]).decode


def parse_batch(body: bytes | bytearray) -> list[Entry]:
    """All of the events, or BatchRefused. Each has its line in `original`."""
    # kube-apiserver passes a patch on as it was sent, and drops a batch that is refused.
    # So a parser that is stricter than Go's would let one caller erase the events of others.
    try:
        try:
            items = _items(body)
        except (ValueError, RecursionError) as error:
            if isinstance(error, msgspec.ValidationError):
                raise
            items = _items(_repaired(body))
    except (ValueError, RecursionError):
        raise BatchRefused(400, "the body is not an EventList in JSON") from None
    return [_entry(number, item) for number, item in enumerate(items)]


def too_large() -> BatchRefused:
    return BatchRefused(413, f"a batch may take at most {MAX_BATCH_BYTES // MIB} MiB")


def _items(body: bytes | bytearray) -> list[Raw]:
    values, size = _count_values(body), len(body)
    if values > MAX_DECODED_VALUES or size > MAX_DECODED_BYTES:
        for event in _decode_bodies(body).items or ():
            for text in filter(None, (event.request_object, event.response_object)):
                values, size = values - _count_values(bytes(text)), size - len(text)
    if values > MAX_DECODED_VALUES or size > MAX_DECODED_BYTES:
        limit = f"{MAX_DECODED_VALUES:,} values and {MAX_DECODED_BYTES // MIB} MiB"
        raise BatchRefused(413, f"outside its events' bodies, a batch may have at most {limit}")
    if not body.isascii():
        body.decode()  # msgspec does not check what it only skips
    return _decode_items(body).items or []


def _count_values(text: bytes | bytearray) -> int:
    """No fewer than the JSON holds. An escape counts, because a string may be read as JSON in its turn."""
    return len(text) - len(text.translate(None, b",[{\\"))


def _repaired(body: bytes | bytearray) -> bytes:
    """Valid text that is not nested too deeply. It is made in steps, since a repair takes much memory."""
    text, start = bytearray(), 0
    while start < len(body):
        comma = body.find(b",", start + _REPAIR_STEP_BYTES)  # which is in no character and no escape
        end = comma if comma >= 0 else len(body)
        if end - start > _MAX_REPAIRED_BYTES or len(text) > MAX_BATCH_BYTES:
            raise BatchRefused(413, "the batch is not valid JSON, and is too large to repair")
        text += repair_json(bytes(body[start:end]))
        start = end
    if len(text) - len(text.translate(None, b'"[]{}')) > _MAX_CUT_PUNCTUATION:
        return bytes(text)
    return cut_below(bytes(text), MAX_DEPTH)


def _entry(number: int, item: Raw) -> Entry:
    line = b"".join((item, b"\n"))
    if line.find(b"\n") < len(item) or b"\r" in line:
        line = msgspec.json.format(line, indent=-1) + b"\n"
    try:
        return decode_event(line) if len(line) <= _MAX_REPAIRED_BYTES else exact_entry(line)
    except (ValueError, RecursionError):
        raise BatchRefused(400, f"item {number} is not an audit event") from None
