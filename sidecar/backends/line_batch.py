"""Lines on their way to a store, and the storing of them, which runs on the writer's thread."""

from collections.abc import Callable
from typing import Final

from sidecar.backends.backend import LineStore
from sidecar.backends.chain_writer import ChainWriter
from sidecar.backends.journal import Journal
from sidecar.support.diagnostics import log_bug

# What goes into one write. The chain's file must have room for a link to each of these lines, and
# `read_tail` must reach back to the first.
_MOST_LINES: Final = 32
_ENOUGH_BYTES: Final = 256 * 1024


class QueuedLine:
    """One event's line. `done` is told once whether it was stored, and `note` is its write in the journal."""

    def __init__(self, line: bytes, done: Callable[[bool], None] | None, note: int, own: bool) -> None:
        self.line, self.done, self.note = line, done, note
        self.own = own  # one of the sidecar's own events, which are signed
        self.failure = ""  # why it could not be stored


class LineBatch:
    """Lines that go to the thread together. The first `finished` of them are stored or have failed."""

    def __init__(
        self, store: LineStore, chain: ChainWriter | None, journal: Journal | None, bit: int, queued_at: float
    ) -> None:
        self.lines: list[QueuedLine] = []
        self.size = 0
        self.queued_at = queued_at
        self.finished = 0
        self._store, self._chain, self._journal, self._bit = store, chain, journal, bit

    def store(self) -> None:
        most_lines = _MOST_LINES
        while self.finished < len(self.lines):
            try:
                self._store_next(most_lines)
            except Exception as error:
                self.lines[self.finished].failure = explain(error)
                self.finished += 1
                most_lines = 1  # or each further failure would have the lines behind it hashed again
                if self._chain:
                    self._chain.abandon()

    def _store_next(self, most_lines: int) -> None:
        chain = self._chain
        lines: list[bytes] = []
        size = 0
        for queued in self.lines[self.finished : self.finished + most_lines]:
            lines.append(chain.link(queued.line, queued.own) if chain else queued.line)
            size += len(queued.line)
            if size >= _ENOUGH_BYTES:
                break
        if chain:
            chain.before_storing()
        while lines:
            count = self._store.append(lines)
            if chain:
                chain.stored(count)
            self._release_notes(count)
            self.finished += count
            del lines[:count]

    def _release_notes(self, count: int) -> None:
        """Done after each write, since recovery after a kill can read back only the last one."""
        for queued in self.lines[self.finished : self.finished + count]:
            if queued.note and self._journal:
                self._journal.release(queued.note, self._bit)


def explain(error: Exception) -> str:
    """Why a store failed, in words that are fit for the trail."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    log_bug("storing events")
    return f"an internal error ({type(error).__name__})"
