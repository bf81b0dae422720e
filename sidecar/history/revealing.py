"""Puts back into events what the sidecar hid and encrypted to the escrow key."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Raw

from sidecar.audit.annotations import BODY_CUT, CONTENT_HIDDEN, ESCROW, FINGERPRINTS, REDACTED, REVEALED
from sidecar.audit.escrow import EscrowError, load_private_key, restore
from sidecar.audit.fingerprint_model import MARKER
from sidecar.codec.json_text import CUT_MARKER
from sidecar.trail.decoding import decode_event
from sidecar.trail.entry import Entry, encode_members, members_of


class Revealer:
    def __init__(self, key_file: Path, tell: Callable[[str], None]) -> None:
        self._key = load_private_key(key_file)
        self._tell = tell
        self._problems: set[str] = set()

    def reveal(self, entry: Entry) -> Entry:
        """The event as it was, if its escrow can be opened. Each reason why not is told once."""
        if ESCROW not in entry.annotations:
            return entry
        try:
            return self._restored(entry)
        except (EscrowError, ValueError, RecursionError) as error:
            problem = str(error) if isinstance(error, EscrowError) else "the escrow does not fit its event"
            if problem not in self._problems:
                self._problems.add(problem)
                self._tell(f"values stay hidden, first in the event {entry.audit_id}: {problem}")
            return entry

    def _restored(self, entry: Entry) -> Entry:
        fields = {
            name: bytes(value) for name, value in members_of(entry.line).items() if name != "annotations"
        }
        fields = restore(fields, entry.annotations[ESCROW], self._key)
        text = b"".join(fields.values())
        outdated = [ESCROW]
        if MARKER.encode() not in text:
            outdated += [CONTENT_HIDDEN, REDACTED, FINGERPRINTS]
        if CUT_MARKER.encode() not in text:
            outdated.append(BODY_CUT)
        annotations = {key: value for key, value in entry.annotations.items() if key not in outdated}
        members = {name: Raw(value) for name, value in fields.items()}
        return decode_event(encode_members({**members, "annotations": annotations | {REVEALED: "true"}}))
