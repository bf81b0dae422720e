"""Room on disk for what would not fit in memory: a database or bytes, in a private file with no name."""

import os
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Final

from sidecar.support.errors import ConfigError

_CACHE_KIB = 32 * 1024
_DISK_ERRORS: Final = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A database that stays in memory until it outgrows its cache."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(
                f"PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}"
            )
            yield database
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(_DISK_ERRORS):
            raise
        raise _no_room(error) from None


class ScratchFile:
    """Bytes that are appended and read back. The latest `memory_bytes` stay in memory."""

    def __init__(self, memory_bytes: int = 1 << 20) -> None:
        self._memory_bytes = memory_bytes
        self._file: IO[bytes] | None = None
        self._written = 0
        self._latest = bytearray()

    def append(self, data: bytes) -> int:
        """Returns where `data` starts."""
        start = self._written + len(self._latest)
        self._latest += data
        if len(self._latest) > self._memory_bytes:
            self._write()
        return start

    def read(self, start: int, length: int) -> bytes:
        """From within what one call appended."""
        if self._file and start < self._written:
            return os.pread(self._file.fileno(), length, start)
        start -= self._written
        return bytes(self._latest[start : start + length])

    def _write(self) -> None:
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as `self`
                weakref.finalize(self, self._file.close)
            while self._latest:
                count = self._file.write(self._latest)
                self._written += count
                del self._latest[:count]
        except OSError as error:
            raise _no_room(error.strerror) from None


def _no_room(cause: object) -> ConfigError:
    return ConfigError(f"cannot keep temporary data ({cause}); set TMPDIR to a folder with room")
