"""What the stores share: descriptors in a shortage, and syncing in the background."""

import contextlib
import errno
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Final, TypeVar

from sidecar.config.memory import MIB

log: Final = logging.getLogger(__name__)
T = TypeVar("T")

SYNC_SECONDS: Final = 0.5
_SPARE_COUNT: Final = 16
# With this many files waiting to be closed, the syncer starts at once, and with that many the writer waits.
_HURRY_AT_FILES: Final = 4
_WAIT_AT_FILES: Final = 64

_spares: Final[list[int]] = []


def with_spare_descriptor(opening: Callable[[], T]) -> T:
    """Calls `opening`, and gives up a spare descriptor for it if connections have taken all the others."""
    while True:
        try:
            return opening()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE) or not _spares:
                raise
            with contextlib.suppress(IndexError):  # another thread took the last one
                os.close(_spares.pop())


def keep_spare_descriptors() -> None:
    """Tops up the spares. Call it after closing a file, before a connection takes the free descriptor."""
    with contextlib.suppress(OSError):
        while len(_spares) < _SPARE_COUNT:
            _spares.append(os.open(os.devnull, os.O_RDONLY))


def open_file(path: Path, flags: int, mode: int = 0o600) -> int:
    return with_spare_descriptor(lambda: os.open(path, flags, mode))


def close_file(fd: int) -> None:
    with contextlib.suppress(OSError):  # the descriptor is free whatever close says
        os.close(fd)
    keep_spare_descriptors()


def read_tail(path: Path) -> bytes:
    """The file's last line, however long, and at least a MiB before it."""
    with path.open("rb") as file:
        start = os.fstat(file.fileno()).st_size - 1  # the last line's own newline does not count
        while start > 0:
            end, start = start, max(start - MIB, 0)
            if b"\n" in os.pread(file.fileno(), end - start, start):
                break
        file.seek(max(start - MIB, 0))
        return file.read()


class FileSyncer:
    """Syncs the file that is being appended to twice a second, from a thread that no request waits for.

    It also closes each file that it is given, after a last sync, so a descriptor is never closed under it.
    The writer sets `changed` after each write.
    """

    def __init__(self, directory: Path) -> None:
        self.changed = False
        self._directory = directory
        self._files: list[int] = []  # the last is the current one, and -1 if there is none
        self._named = -1  # the file whose directory entry was synced last
        self._syncing = threading.Lock()
        self._wake = threading.Event()
        self._closed = False
        keep_spare_descriptors()
        threading.Thread(target=self._run, name="sync", daemon=True).start()

    def switch_to(self, fd: int) -> None:
        """The writer has finished with its file, and has this one now, or -1 for none."""
        self._files.append(fd)
        if len(self._files) >= _WAIT_AT_FILES:
            self._sync_or_warn()
        elif len(self._files) >= _HURRY_AT_FILES:
            self._wake.set()

    def sync(self) -> None:
        with self._syncing:
            while len(self._files) > 1:
                self._finish(self._files.pop(0))
            if self.changed and self._files:
                self.changed = False
                self._sync_file(self._files[0])
                if len(self._files) > 1:  # the writer moved on meanwhile, so the change may be elsewhere
                    self.changed = True

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self.switch_to(-1)
        self.sync()

    def _finish(self, fd: int) -> None:
        try:
            self._sync_file(fd)
        finally:
            self._named = -1
            if fd >= 0:
                close_file(fd)

    def _sync_file(self, fd: int) -> None:
        if fd < 0 or not os.fstat(fd).st_nlink:
            return
        os.fsync(fd)
        if fd != self._named:
            self._named = fd
            with contextlib.suppress(OSError):  # some file systems cannot sync a directory
                directory = open_file(self._directory, os.O_RDONLY)
                try:
                    os.fsync(directory)
                finally:
                    close_file(directory)

    def _run(self) -> None:
        while not self._closed:
            self._wake.wait(SYNC_SECONDS)
            self._wake.clear()
            self._sync_or_warn()

    def _sync_or_warn(self) -> None:
        try:
            self.sync()
        except OSError as error:
            log.error("cannot sync %s, so a power cut may cost events: %s", self._directory, error.strerror)
