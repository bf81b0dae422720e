"""The file of plain lines that events are appended to. Every method blocks on the disk."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from sidecar.collector.closing import FILE_MODE
from sidecar.collector.signing import sync_directory
from sidecar.trail.closed_files import entry_in
from sidecar.trail.digests import Progress


class OpenFile:
    """Its size, hash and count are of what the collector wrote, whatever others may have done to the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = self.events = 0
        self.was_changed = False
        self._hash = hashlib.sha256()
        self._opened: FileIO | None = None

    def open(self) -> FileIO:
        """Makes the file if need be. Until then, the path may still hold the file before this one."""
        if not self._opened:
            self._opened = self.path.open("a+b", buffering=0)
            with suppress(PermissionError):  # someone else made the file for us
                os.fchmod(self._opened.fileno(), FILE_MODE)
            sync_directory(self.path.parent)
        return self._opened

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def recover(self, signed: Progress) -> list[bytes]:
        """Takes over what an earlier process left, and returns the lines that its last draft lacks."""
        later = []
        for line in self._read():
            if self.size < signed.size:
                self._count(line, 1)
            else:
                later.append(line)
        self.was_changed = (self.size, self.sha256) != (signed.size, signed.sha256)
        # What a kill tore off was never acknowledged, so its sender will repeat it.
        while later and not (later[-1].endswith(b"\n") and entry_in(later[-1])):
            later.pop()
        self._count(b"".join(later), len(later))
        self.open().truncate(self.size)
        os.fsync(self.open())  # a repeat of these lines will be acknowledged
        return later

    def append(self, lines: Sequence[bytes]) -> None:
        """All of them are on disk, or else none and OSError."""
        file, data = self.open(), b"".join(lines)
        size = file.seek(0, os.SEEK_END)
        try:
            written = 0
            while written < len(data):
                written += file.write(memoryview(data)[written:])
            os.fdatasync(file)
        except OSError:
            file.truncate(size)
            raise
        self._count(data, len(lines))

    def lines(self) -> Iterator[bytes]:
        """Sets `was_changed` at the end, if these are not the lines that were written."""
        found = hashlib.sha256()
        for line in self._read():
            found.update(line)
            yield line
        self.was_changed = found.hexdigest() != self.sha256

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _read(self) -> Iterator[bytes]:
        with open(self.open().fileno(), "rb", buffering=1 << 20, closefd=False) as file:
            file.seek(0)
            yield from file

    def _count(self, data: bytes, events: int) -> None:
        self._hash.update(data)
        self.size += len(data)
        self.events += events
