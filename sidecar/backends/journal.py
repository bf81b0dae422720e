"""The journal of writes in flight, from which the next start makes events for those that a kill cut short.

The file is a row of slots. A note is one JSON event and its newline, in as many slots as it needs. Each slot
begins with a byte that has a bit for each backend that still lacks the write's final event, and two bytes
(little-endian) with the number of the note's next slot. Slots are numbered from 1, and 0 means none.
"""

import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from sidecar.backends.mapped_file import MappedFile
from sidecar.support.metrics import Tally

log: Final = logging.getLogger(__name__)

BACKEND_BITS: Final = {"log": 1, "webhook": 2}

_SLOT_BYTES: Final = 2048
_HEADER_BYTES: Final = 3
_ROOM: Final = _SLOT_BYTES - _HEADER_BYTES
_FIRST_SLOTS: Final = 128
_MOST_SLOTS: Final = 4096
_LEFT_FREE_BYTES: Final = 256 * 1024  # the pod's keys and certificates share the volume

_UNNOTED: Final = Tally(
    "audit_sidecar_journal_overflows", "Writes that the journal had no room to note."
).counts


class Journal:
    """A note is known by the number of its first slot. Only `release` is safe outside the event loop."""

    def __init__(self, path: Path) -> None:
        self._file = MappedFile(path, _FIRST_SLOTS * _SLOT_BYTES)
        self._memory = self._file.memory
        self._slots = len(self._memory) // _SLOT_BYTES
        self._further: dict[int, list[int]] = {}  # the other slots of the notes that have several
        self._releasing = threading.Lock()
        taken: set[int] = set()
        for note in range(1, self._slots + 1):
            if self._memory[_offset(note)]:
                self._further[note] = [slot for slot in self._slots_after(note) if slot not in taken]
                taken.update([note, *self._further[note]])
        self._free = [slot for slot in range(self._slots, 0, -1) if slot not in taken]

    def inherited(self) -> Iterator[tuple[int, int, bytes]]:
        """Each note that an earlier process left, with its bits and its line. Ask before adding any."""
        for note, further in list(self._further.items()):
            text = b"".join(
                self._memory[_offset(slot) + _HEADER_BYTES : _offset(slot + 1)] for slot in [note, *further]
            )
            yield note, self._memory[_offset(note)], text.partition(b"\n")[0]

    def add(self, line: bytes, backends: int) -> int:
        """Returns the note, or 0 if there is no room for it."""
        needed = (len(line) + _ROOM - 1) // _ROOM
        if len(self._free) < needed and not self._grow(needed):
            _UNNOTED[()] += 1
            log.warning("the journal in --pki-dir is full, so a kill may leave a write without an event")
            return 0
        if needed == 1:
            note = self._fill(line, 0)
        else:
            slots = [0]
            for start in reversed(range(0, len(line), _ROOM)):
                slots.append(self._fill(line[start : start + _ROOM], slots[-1]))
            note = slots[-1]
            self._further[note] = slots[1:-1]
        self._memory[_offset(note)] = backends  # last, so that a kill never leaves half a note
        return note

    def release(self, note: int, backends: int) -> None:
        """These backends no longer need the note. When none does, its slots are free."""
        with self._releasing:
            before = self._memory[_offset(note)]
            after = self._memory[_offset(note)] = before & ~backends
        if before and not after:
            if self._further:
                self._free.extend(self._further.pop(note, []))
            self._free.append(note)  # last, because the event loop may reuse it at once

    def close(self) -> None:
        self._file.close()

    def _fill(self, piece: bytes, following: int) -> int:
        slot = self._free.pop()
        start = _offset(slot) + 1
        self._memory[start : start + 2 + len(piece)] = (
            following.to_bytes(2, "little") if following else b"\0\0"
        ) + piece
        return slot

    def _slots_after(self, slot: int) -> list[int]:
        found: list[int] = []
        while True:
            slot = int.from_bytes(self._memory[_offset(slot) + 1 : _offset(slot) + _HEADER_BYTES], "little")
            if not 0 < slot <= self._slots or slot in found or self._memory[_offset(slot)]:
                return found
            found.append(slot)

    def _grow(self, needed: int) -> bool:
        more = max(needed, _FIRST_SLOTS)
        slots = self._slots + more
        try:
            if slots > _MOST_SLOTS or self._file.free_bytes() < more * _SLOT_BYTES + _LEFT_FREE_BYTES:
                return False
            self._file.grow(slots * _SLOT_BYTES)
        except OSError:
            return False
        self._free[:0] = range(slots, self._slots, -1)
        self._memory, self._slots = self._file.memory, slots
        return True


def _offset(slot: int) -> int:
    return (slot - 1) * _SLOT_BYTES
