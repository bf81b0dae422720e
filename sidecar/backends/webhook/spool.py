"""The webhook's queue on disk. Its format, version 1, is permanent.

    v1/cursor                        20 digits and a newline: the position up to which events are delivered
    v1/00000000000004194000.jsonl    a segment, named after the position of its first byte

The queue is one endless stream of JSON lines, cut into segments, and a position is a byte offset in it. Only
the newest segment of the running process is ever appended to, so a line torn by a crash is always at a file's
end. A damaged line counts as lost. A directory of another version, such as `v2`, stops the start.
"""

import contextlib
import errno
import fcntl
import logging
import math
import os
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Final

import msgspec

from sidecar.backends.disk import FileSyncer, close_file, open_file, read_tail
from sidecar.backends.output import LineStore, lines_within
from sidecar.config.memory import MIB
from sidecar.support.errors import ConfigError

log: Final = logging.getLogger(__name__)

VERSION: Final = "v1"
MAX_SEGMENT_BYTES: Final = 4 * MIB

_READ_BYTES: Final = 64 * 1024
_SEGMENT_NAME: Final = re.compile(r"[0-9]{20}\.jsonl")
_STAGE_TIME: Final = b'"stageTimestamp":"'


@dataclass
class _Segment:
    start: int
    end: int
    events: int = 0  # not yet delivered
    inherited: bool = False


@dataclass(frozen=True)
class SpoolBatch:
    """The oldest events in the spool. `lines` is empty if they are damaged or gone."""

    lines: bytes
    events: int
    end: int


class Spool(LineStore):
    """A store that is also a queue. Its methods block, but any thread may read its figures.

    `events` is how many events wait, `size` the bytes on disk, and `oldest_time` the oldest one's timestamp.
    """

    def __init__(self, root: Path, max_bytes: int) -> None:
        self._directory, self.max_bytes = root / VERSION, max_bytes
        # Space comes back a segment at a time, so a small spool needs small ones.
        self._segment_bytes = min(MAX_SEGMENT_BYTES, max_bytes // 4)
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        _refuse_other_versions(root)
        self._cursor_fd = _lock(self._directory / "cursor")
        stored = os.read(self._cursor_fd, 20)
        self._cursor = int(stored) if stored.isdigit() else 0  # at worst, a segment is sent twice
        self._segments: deque[_Segment] = deque()
        self._fd: int | None = None
        for path in sorted(self._directory.iterdir()):
            if _SEGMENT_NAME.fullmatch(path.name):
                self._inherit(path)
        self.end = self._segments[-1].end if self._segments else self._cursor
        self.events = sum(segment.events for segment in self._segments)
        self.size = sum(segment.end - segment.start for segment in self._segments)
        self.oldest_time = math.nan
        self._find_oldest_time()
        self._syncer = FileSyncer(self._directory)

    def has_full_segment(self) -> bool:
        return len(self._segments) > 1

    def append(self, lines: Sequence[bytes]) -> int:
        room = self.max_bytes - self.size
        if len(lines[0]) > room:
            raise OSError(errno.EDQUOT, "the spool is full (--audit-webhook-spool-maxsize)")
        offset = self.end - self._segments[-1].start if self._fd is not None else 0
        if offset + len(lines[0]) > self._segment_bytes:
            self._seal()
            offset = 0
        count = lines_within(lines, min(room, self._segment_bytes - offset))
        data = b"".join(lines[:count])
        if self._fd is None:
            self._start_segment(data)
        else:
            _write_at(self._fd, data, offset)
        self._syncer.changed = True
        if not self.events:
            self.oldest_time = _stage_time(lines[0])
        segment = self._segments[-1]
        segment.end = self.end = self.end + len(data)
        segment.events += count
        self.events += count
        self.size += len(data)
        return count

    def read(self, max_events: int, max_bytes: int) -> SpoolBatch:
        """At least one event, however large. The spool must not be empty."""
        segment = self._segments[0]
        start = max(self._cursor, segment.start)
        data = b""
        with contextlib.suppress(FileNotFoundError):
            fd = open_file(self._path(segment.start), os.O_RDONLY)
            try:
                data = _read_lines(fd, start - segment.start, min(max_bytes, segment.end - start))
            finally:
                close_file(fd)
        length, events = 0, 0
        while events < max_events and (newline := data.find(b"\n", length)) >= 0:
            if events and newline >= max_bytes:
                break
            # A power cut can leave anything in a file, and one bad line would spoil a whole batch.
            if segment.inherited and not _is_object(memoryview(data)[length:newline]):
                if not events:
                    return SpoolBatch(b"", 1, start + newline + 1)
                break
            length, events = newline + 1, events + 1
        return (
            SpoolBatch(data if length == len(data) else data[:length], events, start + length)
            if events
            else SpoolBatch(b"", segment.events, segment.end)
        )

    def remove(self, batch: SpoolBatch) -> None:
        """Moves past `batch`, which must be the one last read."""
        segment = self._segments[0]
        segment.events -= batch.events
        self.events -= batch.events
        self._cursor = batch.end if segment.events else segment.end
        if not segment.events:
            self._segments.popleft()
            self.size -= segment.end - segment.start
            if not self._segments:
                self._seal()
        try:
            # In this order, so that a full disk has room for the cursor.
            if not segment.events:
                self._path(segment.start).unlink(missing_ok=True)
            os.pwrite(self._cursor_fd, b"%020d\n" % self._cursor, 0)
        except OSError as error:
            log.warning("cannot note the spool's progress, so a restart may send events again: %s", error)
        self._find_oldest_time()

    def sync(self) -> None:
        self._syncer.sync()

    def tail(self) -> bytes:
        return read_tail(self._path(self._segments[-1].start)) if self._segments else b""

    def close(self) -> None:
        self._fd = None
        self._syncer.close()

    def unlock(self) -> None:
        """Lets another process have the spool."""
        os.close(self._cursor_fd)

    def _find_oldest_time(self) -> None:
        with contextlib.suppress(OSError):
            self.oldest_time = _stage_time(self.read(1, 1).lines) if self.events else math.nan

    def _path(self, start: int) -> Path:
        return self._directory / f"{start:020d}.jsonl"

    def _inherit(self, path: Path) -> None:
        start = int(path.stem)
        data = path.read_bytes()
        if events := data.count(b"\n", max(self._cursor - start, 0)):
            whole_lines = data.rindex(b"\n") + 1
            os.truncate(path, whole_lines)
            self._segments.append(_Segment(start, start + whole_lines, events, inherited=True))
        else:
            path.unlink()

    def _start_segment(self, data: bytes) -> None:
        path = self._path(self.end)
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        fd = open_file(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            _write_at(fd, data, 0)
        except OSError:
            close_file(fd)
            path.unlink()
            raise
        self._fd = fd
        self._syncer.switch_to(fd)
        self._segments.append(_Segment(self.end, self.end))

    def _seal(self) -> None:
        self._fd = None
        self._syncer.switch_to(-1)


def _read_lines(fd: int, offset: int, size: int) -> bytes:
    """`size` bytes, or more if they do not reach the end of the first line."""
    pieces = [os.pread(fd, max(size, 1), offset)]
    while pieces[-1] and b"\n" not in pieces[-1]:
        offset += len(pieces[-1])
        pieces.append(os.pread(fd, _READ_BYTES, offset))
    return b"".join(pieces)


def _write_at(fd: int, data: bytes, offset: int) -> None:
    """All of the data, or none of it."""
    written = 0
    try:
        while written < len(data):
            written += os.pwrite(fd, memoryview(data)[written:], offset + written)
    except OSError:
        os.ftruncate(fd, offset)
        raise


def _stage_time(line: bytes) -> float:
    """Only annotations follow this field, and their quotes are escaped, so the last match is right."""
    start = line.rfind(_STAGE_TIME) + len(_STAGE_TIME)
    try:
        return datetime.fromisoformat(line[start : line.index(b'"', start)].decode()).timestamp()
    except ValueError:
        return math.nan


def _is_object(line: memoryview) -> bool:
    try:
        msgspec.json.decode(str(line, "utf-8"), type=msgspec.Raw)  # Raw alone does not check UTF-8
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    except RecursionError:
        pass  # too deep to check here; the receiver will judge
    return line[0] == ord("{")


def _lock(path: Path) -> int:
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise ConfigError(f"{path.parent} is in use by another process; each needs its own spool") from None
    return fd


def _refuse_other_versions(root: Path) -> None:
    for path in root.glob("v[0-9]*/*"):
        if path.parent.name != VERSION:
            raise ConfigError(
                f"{path.parent} is a spool in a format that this release cannot read (it reads {VERSION}); "
                "deliver it with the release that wrote it, or move it away"
            )
