"""The log's stores: a file that rotates and survives crashes, full disks and removal, or a pipe."""

import contextlib
import gzip
import logging
import os
import re
import select
import shutil
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final

from sidecar.backends.disk import (
    FileSyncer,
    keep_spare_descriptors,
    open_file,
    read_tail,
    with_spare_descriptor,
)
from sidecar.backends.output import LineStore, lines_within
from sidecar.config.memory import MIB

log: Final = logging.getLogger(__name__)

FILE_MODE: Final = 0o640  # a shipper reads through the pod's fsGroup

_STAMP: Final = "%Y-%m-%dT%H-%M-%S.%f"
_SUFFIX: Final = r"\.(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3})(\.gz|\.gz\.partial)?"
# Looking at the path costs as much as a write, so a busy file does it once a millisecond.
_RECHECK_SECONDS: Final = 0.001


class Backups:
    """`audit.log` becomes `audit.log.2026-03-04T05-06-07.080`. A limit of 0 is no limit."""

    def __init__(self, path: Path, max_count: int, max_days: int = 0, compress: bool = False) -> None:
        self._path, self._max_count, self._max_days, self._compress = path, max_count, max_days, compress
        self._pattern = re.compile(re.escape(path.name) + _SUFFIX)
        self._compressing = threading.Lock()

    def next_path(self) -> Path:
        # Names must keep their order even if the clock is set back, or the newest would be pruned first.
        when = max([datetime.now(UTC), *(taken + timedelta(milliseconds=1) for taken in self._list())])
        return Path(f"{self._path}.{when.strftime(_STAMP)[:-3]}")

    def tidy(self) -> None:
        """Deletes what breaks a limit now, and compresses the rest in the background."""
        try:
            self._prune()
        except OSError as error:
            log.error("cannot delete old copies of %s: %s", self._path, error)
        if self._compress:
            threading.Thread(target=self._compress_all, name="compress", daemon=True).start()

    def _list(self) -> dict[datetime, list[Path]]:
        """The files of each rotation, newest first."""
        found: dict[datetime, list[Path]] = {}
        for path in with_spare_descriptor(lambda: sorted(self._path.parent.iterdir(), reverse=True)):
            if match := self._pattern.fullmatch(path.name):
                with contextlib.suppress(ValueError):  # no such date, so not one of ours
                    when = datetime.strptime(match[1], _STAMP).replace(tzinfo=UTC)
                    found.setdefault(when, []).append(path)
        keep_spare_descriptors()
        return found

    def _prune(self) -> None:
        now = datetime.now(UTC)
        for rank, (when, paths) in enumerate(self._list().items(), start=1):
            if 0 < self._max_count < rank or 0 < self._max_days <= (now - when).days:
                for path in paths:
                    path.unlink(missing_ok=True)

    def _compress_all(self) -> None:
        with self._compressing:
            try:
                for *_, path in self._list().values():
                    if path.suffix not in (".gz", ".partial"):
                        _gzip(path)
            except OSError as error:
                log.error("cannot compress old copies of %s: %s", self._path, error)


def _gzip(path: Path) -> None:
    partial = Path(f"{path}.gz.partial")
    try:
        with (
            path.open("rb") as plain,
            open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as out,
        ):
            os.fchmod(out.fileno(), FILE_MODE)
            with gzip.GzipFile(path.name, "wb", compresslevel=1, fileobj=out) as packed:
                shutil.copyfileobj(plain, packed, MIB)
            out.flush()
            os.fsync(out.fileno())  # the original is about to go
        partial.rename(f"{path}.gz")
        path.unlink()
    except FileNotFoundError:
        pass  # pruned meanwhile
    finally:
        partial.unlink(missing_ok=True)


class LineFile(LineStore):
    """Rotates before it would pass `max_bytes`. A longer line gets a file to itself."""

    def __init__(self, path: Path, max_bytes: float, backups: Backups) -> None:
        self.path, self._max_bytes, self._backups = path, max_bytes, backups
        self._recheck_at = 0.0
        self._size = 0
        self._torn = False  # the file ends in the middle of a line
        self._open()
        self._syncer = FileSyncer(path.parent)
        self._syncer.switch_to(self._fd)

    def append(self, lines: Sequence[bytes]) -> int:
        if (now := time.monotonic()) >= self._recheck_at:
            self._follow_path()
            self._recheck_at = now + _RECHECK_SECONDS
        if self._torn:
            # Cutting the fragment off instead would make a shipper read the whole file again.
            self._size += os.write(self._fd, b"\n")
            self._torn = False
        if self._size and self._size + len(lines[0]) > self._max_bytes:
            self._rotate()
        count = lines_within(lines, self._max_bytes - self._size)
        data = b"".join(lines[:count])
        written = 0
        try:
            written = os.write(self._fd, data)
            while written < len(data):
                written += os.write(self._fd, data[written:])
        except OSError:
            self._torn = written > 0 and data[written - 1] != ord("\n")
            # A line that lacks only its newline counts, since it will get one.
            count = data.count(b"\n", 0, written + 1)
            if not count:
                raise
        finally:
            self._size += written
            self._syncer.changed = True
        return count

    def sync(self) -> None:
        self._syncer.sync()

    def tail(self) -> bytes:
        return read_tail(self.path)

    def close(self) -> None:
        self._syncer.close()

    def _rotate(self) -> None:
        """If no new file can be had, the old one takes the lines: too large a file is better than a loss."""
        try:
            backup = self._backups.next_path()
            self.path.rename(backup)
            try:
                self._reopen()
            except OSError:
                backup.rename(self.path)
                raise
        except OSError as error:
            log.error("cannot rotate %s: %s", self.path, error.strerror)
            self._follow_path()
        else:
            self._backups.tidy()

    def _follow_path(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            found = os.stat(self.path)
            if os.path.samestat(found, self._identity):
                self._size = found.st_size
                return
        self._reopen()

    def _reopen(self) -> None:
        self._open()
        self._syncer.switch_to(self._fd)

    def _open(self) -> None:
        self.path.parent.mkdir(0o750, parents=True, exist_ok=True)
        self._fd: int = open_file(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, FILE_MODE)
        self._identity: os.stat_result = os.fstat(self._fd)
        self._size = self._identity.st_size
        self._torn = self._size > 0 and os.pread(self._fd, 1, self._size - 1) != b"\n"
        if not self._size:
            with contextlib.suppress(PermissionError):  # someone else made the file for us
                os.fchmod(self._fd, FILE_MODE)  # whatever the umask


class LineStream(LineStore):
    """Writes to a pipe one line at a time, so that a stall leaves no doubt which lines got out."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._torn = False  # the stream stopped in the middle of a line

    def append(self, lines: Sequence[bytes]) -> int:
        rest = memoryview(b"\n" + lines[0] if self._torn else lines[0])
        while rest:
            try:
                # In two steps, because mypyc evaluates the bounds of a memoryview's slice twice.
                written = os.write(self._fd, rest)
                rest = rest[written:]
                self._torn = bool(rest)
            except BlockingIOError:  # whoever started us shares the descriptor, and made it non-blocking
                room = select.poll()
                room.register(self._fd, select.POLLOUT)
                room.poll()
        return 1

    def sync(self) -> None:
        pass

    def tail(self) -> bytes:
        return b""

    def close(self) -> None:
        pass
