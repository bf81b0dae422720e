"""Sorts lines into closed files, one for each series and user, so that retention can be fair.

A file is written under a hidden name. The store gives it its own once a draft has listed it.
"""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Final

import msgspec

from sidecar.audit.annotations import CHAIN, OWN_EVENT
from sidecar.audit.event import Event
from sidecar.audit.event_line import encode_line
from sidecar.audit.levels import Stage
from sidecar.backends.forms import smaller_forms
from sidecar.support.pacing import TokenBucket
from sidecar.trail.blocks import SUFFIX, BlockWriter
from sidecar.trail.bodies import CONNECTING_SUBRESOURCES, DryRun, dry_run
from sidecar.trail.closed_files import entry_in, namespace_of, stamp_in, user_of
from sidecar.trail.digests import Closed, Series
from sidecar.trail.entry import Entry
from sidecar.trail.retention import DAY_SECONDS

FILE_MODE: Final = 0o640  # a shipper reads through the pod's fsGroup

_READING_VERBS: Final = frozenset({"get", "list", "watch", "head", "options"})
# A user's share, in parts of the room. It counts bytes before compression, which a user can defeat.
_SHARE_AT_ONCE: Final = 1 / 256
_SHARE_PER_SECOND: Final = 1 / 8 / (365 * DAY_SECONDS)
# Whoever runs a namespace can make any number of service accounts, so together they get this many shares.
_SHARES_OF_NAMESPACE: Final = 4


def is_change(entry: Entry) -> bool:
    """True if it may have changed something. After a code of 500 or more, it may."""
    if OWN_EVENT in entry.annotations:
        return entry.annotations[OWN_EVENT] != "checkpoint"
    if entry.verb in _READING_VERBS and entry.ref.subresource not in CONNECTING_SUBRESOURCES:
        return False
    is_refused = 400 <= entry.code < 500
    return not (is_refused or entry.stage is Stage.REQUEST_RECEIVED or dry_run(entry) is DryRun.YES)


class Shares:
    """How much each user may still put into the series that all share."""

    def __init__(self, room: int) -> None:
        self._burst, self._per_second = room * _SHARE_AT_ONCE, room * _SHARE_PER_SECOND
        self._buckets: dict[tuple[str, int], TokenBucket] = {}  # by a holder and its number of shares

    def charge(self, user: str, size: int, now: float) -> str:
        """Whoever has no share left for these bytes: the user, their namespace, or nobody."""
        if not self._take(user, 1, size, now):
            return user
        namespace = namespace_of(user)
        return namespace if namespace and not self._take(namespace, _SHARES_OF_NAMESPACE, size, now) else ""

    def forget_idle_users(self, now: float) -> None:
        for (holder, shares), bucket in list(self._buckets.items()):
            if bucket.try_take(now, self._burst * shares):
                del self._buckets[holder, shares]

    def _take(self, holder: str, shares: int, size: int, now: float) -> bool:
        if (holder, shares) not in self._buckets:
            self._buckets[holder, shares] = TokenBucket(self._per_second * shares, self._burst * shares)
        return self._buckets[holder, shares].try_take(now, size)


def hidden_path(directory: Path, name: str) -> Path:
    return directory / f".{name}.partial"


def close_lines(
    lines: Iterable[bytes], directory: Path, stamp: str, now: float, shares: Shares | None
) -> list[Closed]:
    """Without `shares`, all changes are within their share."""
    files: dict[tuple[Series, str], _NewFile] = {}
    with ExitStack() as stack:
        for line in lines:
            entry, series, user = entry_in(line), Series.CHANGES, ""
            if entry and not is_change(entry):
                series = Series.READS
            elif entry and shares and (user := shares.charge(user_of(entry), len(line), now)):
                series = Series.EXCESS
            if (series, user) not in files:
                files[series, user] = _NewFile(stack, directory, series, user, stamp)
            files[series, user].add(line if line.endswith(b"\n") else line + b"\n", entry)
        return [file.finish(now) for file in files.values()]


def keep_metadata(file: Closed, lines: Iterable[bytes], directory: Path, now: float) -> Closed | None:
    """A file to take the place of a user's, unless it would save little. So no flood hides who did what."""
    with ExitStack() as stack:
        smaller = _NewFile(stack, directory, Series.METADATA, file.user, stamp_in(file.name))
        for line, entry in _without_bodies(lines):
            smaller.add(line, entry)
        closed = smaller.finish(now)
    if closed.events == file.events and closed.size <= file.size / 2:
        return closed
    hidden_path(directory, closed.name).unlink()
    return None


def _without_bodies(lines: Iterable[bytes]) -> Iterator[tuple[bytes, Entry]]:
    for entry in filter(None, map(entry_in, lines)):
        with suppress(ValueError):
            event = msgspec.json.decode(entry.line, type=Event)
            event.annotations.pop(CHAIN, None)  # it no longer fits, and does not compress
            yield encode_line([event, *smaller_forms(event)][-1]), entry


class _NewFile:
    """It is removed again if `stack` ends with an error."""

    def __init__(self, stack: ExitStack, directory: Path, series: Series, user: str, stamp: str) -> None:
        whose = f"-{hashlib.sha256(user.encode()).hexdigest()[:16]}" if user else ""
        self._name, self._series, self._user = f"{series}{whose}-{stamp}{SUFFIX}", series, user
        path = hidden_path(directory, self._name)
        stack.push(lambda error, *_: path.unlink(missing_ok=True) if error else None)
        self._file: IO[bytes] = stack.enter_context(path.open("w+b"))
        os.fchmod(self._file.fileno(), FILE_MODE)
        self._blocks = BlockWriter(self._file)
        self._events, self._first, self._last = 0, math.inf, -math.inf

    def add(self, line: bytes, entry: Entry | None) -> None:
        self._blocks.add(line, entry)
        if entry:
            time = entry.time.timestamp()
            self._events += 1
            self._first, self._last = min(self._first, time), max(self._last, time)

    def finish(self, now: float) -> Closed:
        self._blocks.finish()
        self._file.flush()
        os.fsync(self._file.fileno())
        size = self._file.tell()
        self._file.seek(0)
        sha256 = hashlib.file_digest(self._file, "sha256").hexdigest()  # type: ignore[arg-type]
        first, last = (self._first, self._last) if self._events else (now, now)
        return Closed(self._name, self._series, now, size, sha256, self._events, first, last, self._user)
