"""The journal of writes in flight, from which the next start makes events for those that a kill cut short.

The file is a row of slots. An entry is one JSON event and its newline, in as many slots as it needs. Each
slot begins with a byte that has a bit for each output that still lacks the write's final event, and two bytes
(little-endian) with the number of the entry's next slot. Slots are numbered from 1, and 0 means none.
"""

import logging
import threading
from pathlib import Path
from typing import Final

from sidecar.support.files import MappedFile
from sidecar.support.metrics import Tally

log: Final = logging.getLogger(__name__)

OUTPUT_BITS: Final = {"log": 1, "webhook": 2}

_SLOT_BYTES: Final = 2048
_HEADER_BYTES: Final = 3
_ROOM: Final = _SLOT_BYTES - _HEADER_BYTES
_FIRST_SLOTS: Final = 128
_MOST_SLOTS: Final = 4096
_LEFT_FREE_BYTES: Final = 256 * 1024  # the pod's keys and certificates share the volume

_OVERFLOWS: Final = Tally(
    "audit_sidecar_journal_overflows", "Writes that the journal had no room to note."
).counts


class JournalEntry:
    """One write in the journal. `outputs` has a bit for each output that has not released it."""

    def __init__(self, journal: "Journal", slots: list[int], outputs: int) -> None:
        self._journal, self.slots, self.outputs = journal, slots, outputs

    def mark_finished(self, outputs: int) -> None:
        """After a kill, these outputs will need no event for the write. Any thread may call it."""
        if held := self.outputs & outputs:
            self._journal.clear_bits(self.slots[0], held)

    def release(self, outputs: int = -1) -> None:
        """These outputs, by default all, are done with it. Releasing it a second time does nothing."""
        if self.outputs & outputs:
            self.mark_finished(outputs)
            self.outputs &= ~outputs
            if not self.outputs:
                self._journal.free += self.slots


class Journal:
    """`inherited` has each entry that an earlier process left, with its line, until it is taken."""

    def __init__(self, path: Path) -> None:
        self._file = MappedFile(path, _FIRST_SLOTS * _SLOT_BYTES)
        self._memory = self._file.memory
        self._slots = len(self._memory) // _SLOT_BYTES
        self._clearing = threading.Lock()  # the outputs' threads share each entry's byte
        self.inherited: list[tuple[JournalEntry, bytes]] = []
        taken: set[int] = set()
        for first in range(1, self._slots + 1):
            if outputs := self._memory[_offset(first)]:
                slots = [first, *[slot for slot in self._slots_after(first) if slot not in taken]]
                taken.update(slots)
                text = b"".join(
                    [self._memory[_offset(slot) + _HEADER_BYTES : _offset(slot + 1)] for slot in slots]
                )
                self.inherited.append((JournalEntry(self, slots, outputs), text.partition(b"\n")[0]))
        self.free = [slot for slot in range(self._slots, 0, -1) if slot not in taken]

    def add(self, line: bytes, outputs: int) -> JournalEntry | None:
        """None if there is no room for it."""
        needed = (len(line) + _ROOM - 1) // _ROOM
        if len(self.free) < needed and not self._grow(needed):
            _OVERFLOWS[()] += 1
            log.warning("the journal in --pki-dir is full, so a kill may leave a write without an event")
            return None
        slots = [self._fill(line[(needed - 1) * _ROOM :], 0)]
        for piece in range(needed - 2, -1, -1):
            slots.insert(0, self._fill(line[piece * _ROOM : (piece + 1) * _ROOM], slots[0]))
        self._memory[_offset(slots[0])] = outputs  # last, so that a kill never leaves half an entry
        return JournalEntry(self, slots, outputs)

    def clear_bits(self, slot: int, outputs: int) -> None:
        if self._memory[_offset(slot)] & outputs:  # for a stored event, the output's thread has done it
            with self._clearing:
                self._memory[_offset(slot)] &= ~outputs

    def close(self) -> None:
        self._file.close()

    def _fill(self, piece: bytes, following: int) -> int:
        slot = self.free.pop()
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
        self.free[:0] = range(slots, self._slots, -1)
        self._memory, self._slots = self._file.memory, slots
        return True


def _offset(slot: int) -> int:
    return (slot - 1) * _SLOT_BYTES
