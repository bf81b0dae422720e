"""Recognises lines that have been stored already, since a sender that got no answer sends them again."""

import gzip
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

log: Final = logging.getLogger(__name__)

REMEMBERED_LINES: Final = 200_000
_MOST_BYTES_RECALLED: Final = 512 << 20


class RecentLines:
    """The newest lines: at least `capacity` of them, and at most twice that.

    A repeat is the same to the byte. Going by an event's id would let one sender suppress another's event.
    Only Python's 64-bit hash of a line is kept, and its key is a secret of this process.
    """

    def __init__(self, capacity: int = REMEMBERED_LINES) -> None:
        self._capacity = capacity
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def __contains__(self, line: bytes) -> bool:
        key = hash(line)
        return key in self._newer or key in self._older

    def add(self, line: bytes) -> None:
        if len(self._newer) >= self._capacity:
            self._older, self._newer = self._newer, set()
        self._newer.add(hash(line))

    def recall(self, files: Sequence[Path]) -> None:
        """Remembers the end of a log from before a restart. `files` are its parts, oldest first."""
        size = 0
        for path in reversed(files):
            if len(self._older) >= self._capacity or size > _MOST_BYTES_RECALLED:
                break
            try:
                for line in _lines(path):
                    self._older.add(hash(line))
                    size += len(line)
            except (OSError, EOFError, zlib.error) as error:
                log.warning("cannot read %s, so repeats of its events will be kept: %s", path, error)


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        # A repeat of these lines will be answered 200, and a killed process may not have synced them.
        os.fsync(file.fileno())
        if path.suffix == ".gz":
            yield from gzip.GzipFile(fileobj=file)
            return
        if file.seek(max(path.stat().st_size - _MOST_BYTES_RECALLED, 0)):
            file.readline()
        for line in file:
            yield line if line.endswith(b"\n") else line + b"\n"  # the next write completes it
