"""Reads the events in a POSTed EventList, and keeps each one's bytes as they came."""

from typing import Final, Literal

import msgspec

from sidecar.codec.nesting import MAX_DEPTH, cut_below
from sidecar.gocompat.utf8 import repair_json
from sidecar.trail.decoding import decode_event
from sidecar.trail.entry import Entry


class BatchRefused(Exception):
    """An HTTP status other than 200, and its reason for the sender and the operator."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class _EventList(msgspec.Struct):
    kind: Literal["EventList"]
    items: list[msgspec.Raw] | None = None


_decode_list: Final = msgspec.json.Decoder(_EventList).decode


def parse_batch(body: bytes | bytearray) -> list[Entry]:
    """All of the events, or BatchRefused. Each has its line in `original`."""
    entries = []
    for number, item in enumerate(_items(body)):
        text = bytes(item)
        if b"\n" in text or b"\r" in text:
            text = msgspec.json.format(text, indent=-1)
        try:
            entries.append(decode_event(text + b"\n"))
        except ValueError:
            raise BatchRefused(400, f"item {number} is not an audit event") from None
    return entries


def _items(body: bytes | bytearray) -> list[msgspec.Raw]:
    try:
        try:
            return _decode_list(body).items or []
        except (ValueError, RecursionError):
            # kube-apiserver passes a patch on as it was sent, and drops a batch that is refused.
            # So a parser that is stricter than Go's would let one caller erase the events of others.
            return _decode_list(cut_below(repair_json(bytes(body)), MAX_DEPTH)).items or []
    except (ValueError, RecursionError):
        raise BatchRefused(400, "the body is not an EventList in JSON") from None
