"""The collector's log folder: the open file, the closed files, and the digests that vouch for both.

Nothing is put in place or deleted before a signed draft has said so. After a kill, the draft tells what is
left to do, and only the open file's last lines have to be heard again.
"""

import gzip
import logging
import os
import re
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from msgspec.structs import replace

from sidecar.collector.chains import ChainTracker
from sidecar.collector.closing import Shares, close_lines, hidden_path, keep_metadata
from sidecar.collector.open_file import OpenFile
from sidecar.collector.signing import Signer, sync_directory
from sidecar.config.memory import MIB
from sidecar.trail.blocks import SUFFIX, BadFrame, unpacked
from sidecar.trail.closed_files import STAMP, entry_in, lines_in, stamp_in, stamp_of
from sidecar.trail.digests import (
    DIGEST_SECONDS,
    Anchor,
    Closed,
    Deleted,
    Digest,
    Limits,
    Move,
    Progress,
    Sender,
    Series,
    Step,
)
from sidecar.trail.entry import Entry
from sidecar.trail.folder import LocalFolder
from sidecar.trail.retention import WRITES_PART
from sidecar.trail.verdict import Gap, GapKind, lost_key_gap
from sidecar.trail.verify_digests import DigestRecord

log: Final = logging.getLogger(__name__)

_LARGEST_OPEN_FILE: Final = 32 * MIB  # every query reads it whole, and senders wait while it is closed
_DRAFT_SECONDS: Final = 2.0
_IDLE_DRAFT_SECONDS: Final = 30.0
_CLOCK_STEP_SECONDS: Final = 60.0
_RECENT_GAPS: Final = 1000
_DAMAGE: Final = BadFrame, EOFError, zlib.error, gzip.BadGzipFile


class Status(NamedTuple):
    anchor: Anchor
    gaps: list[Gap]  # the open ones, and those that became final since the digest before this process began
    oldest_write: float | None
    used_bytes: int  # by closed files of writes
    limit_bytes: int  # at which the oldest of them are deleted


class Store:
    """For one thread at a time, but any may read `status`. Every method blocks, and raises OSError.

    `capacity` gives the bytes that the store may take, or None while that is unknown. `uncovered` is the name
    of another log in the same folder. A `max_file_bytes` or `max_days` of 0 is no limit. If `clock` moves on
    by more than `longest_pause` between two calls, it was set or the process was frozen.
    """

    def __init__(
        self,
        log_file: Path,
        key_dir: Path,
        *,
        capacity: Callable[[], int | None],
        max_file_bytes: int = 0,
        max_days: int = 0,
        uncovered: str = "",
        clock: Callable[[], float] = time.time,
        longest_pause: float = _CLOCK_STEP_SECONDS,
    ) -> None:
        self._path, self._directory = log_file, log_file.parent
        self._capacity, self._max_days, self._uncovered, self._clock = capacity, max_days, uncovered, clock
        self._max_file_bytes = min(max_file_bytes or _LARGEST_OPEN_FILE, _LARGEST_OPEN_FILE)
        self._longest_pause = longest_pause
        self._directory.mkdir(0o750, parents=True, exist_ok=True)

        folder = LocalFolder(self._directory)
        record = DigestRecord(folder, folder.sizes(), draft=b"")
        for fault in record.faults:  # which is for `verify` to judge
            log.error("the digests are damaged: %s", fault.detail)
        self._inventory, self._cutoff, newest = record.inventory, record.cutoff, record.newest
        self._signer = Signer(self._directory, key_dir, newest, record.anchor)
        draft = self._signer.read_draft()
        pending = draft if draft and draft.number == self._signer.number else None
        latest = draft or newest
        self._time = latest.time if latest else 0.0
        self._digest_time = newest.time if newest else 0.0
        self._steps: list[Step] = []
        self._add_steps(pending.steps if pending else [])
        began = record.begins if newest else clock()
        self._tracker = ChainTracker(latest.chains if latest else [], pending.gaps if pending else [], began)
        self._recent_gaps: deque[Gap] = deque(maxlen=_RECENT_GAPS)
        self._shares = Shares(self._inventory.limits.room)
        self._stamp = stamp_of(latest.time) if latest else ""
        self._tracker.resume(latest.time if latest else began, self._now())
        if self._signer.has_lost_key:  # for the alert; `verify` finds it in the digests
            self._recent_gaps.append(lost_key_gap(self._digest_time, self._now()))

        progress = draft.progress if draft else None
        if progress and progress.move:
            self._move_files(progress.move)
        self._move: Move | None = None
        for unlisted in self._directory.glob(".*.partial"):
            unlisted.unlink()
        if not latest and log_file.exists() and log_file.stat().st_size:
            log_file.rename(f"{log_file}.{self._next_stamp()}")
        self._inherited = self._find_inherited()
        self._open = OpenFile(log_file)
        if latest:
            self._recover(progress, latest.time)
        self._signed_at, self._is_signed, self._is_stopped = 0.0, False, False
        self._unwritten_draft = b""
        self._must_sign = True  # before anything else is written
        self.status = self._status()
        self._follow_limits()
        try:
            self._prepare()
            if not newest or self._signer.has_lost_key:
                self._sign_digest()
        except OSError as error:  # a full volume must not keep the readers out
            log.error("cannot sign the log: %s", error)

    def append(self, entries: Sequence[Entry], sender: Sender) -> None:
        """Afterwards all of them are on disk, or after an error none. Raises ForeignChain too."""
        self._tracker.check_owner(entries, sender)
        try:
            self._prepare()
            if self._open.size >= self._file_bytes:
                self._close_open_file()
                self._delete_what_is_due()
            self._open.append([entry.original for entry in entries])
        except OSError:
            self._tracker.resume(self._time, self._now())  # a sender that is refused is not silent
            raise
        self._is_signed = False
        self._tracker.hear(entries, sender, self._now())

    def tick(self) -> None:
        """Does whatever is due. Call it about once a second."""
        if self._is_stopped:
            return
        self._prepare()
        self._write_draft()
        self._follow_limits()
        self._delete_what_is_due()
        draft_seconds = _IDLE_DRAFT_SECONDS if self._is_signed else _DRAFT_SECONDS
        if abs(self._now() - self._digest_time) >= DIGEST_SECONDS:
            self._sign_digest()
        elif abs(self._clock() - self._signed_at) >= draft_seconds:
            # The next tick writes it, so that a copy which has just read the open file has its lines.
            self._make_draft()
        if self._inherited:
            self._close_inherited_file()

    def close(self) -> None:
        self._prepare()
        self._is_stopped = True
        self._sign_draft()
        self._open.close()

    def recent_lines(self) -> Iterator[bytes]:
        """The lines of the newest files first. Call it before the first `append`."""
        yield from self._open.lines()
        closed = [name for name, file in self._inventory.files.items() if file.series is not Series.METADATA]
        for name in sorted([*closed, *self._inherited], key=stamp_in, reverse=True):
            try:
                yield from _lines_of(self._directory / name)
            except (OSError, *_DAMAGE) as error:
                log.warning("cannot read %s, so repeats of its events will be kept: %s", name, error)

    # Starting.

    def _find_inherited(self) -> list[str]:
        """The rotated files of release 0.2.0, oldest first."""
        pattern = re.compile(rf"{re.escape(self._path.name)}\.{STAMP}(\.gz)?")
        names = {path.name for path in self._directory.iterdir() if pattern.fullmatch(path.name)}
        for name in [name for name in names if f"{name}.gz" in names]:  # a kill came before it was removed
            (self._directory / name).unlink()
            names.remove(name)
        return sorted(names)

    def _recover(self, progress: Progress | None, signed_at: float) -> None:
        now, name = self._now(), self._path.name
        if not progress:
            self._tracker.report(Gap(GapKind.UNPROVED, signed_at, now, detail="the latest draft was gone"))
        later = self._open.recover(progress or Progress(name, 0, self._open.sha256, 0))
        self._report_change()
        if later and progress and progress.stopped:
            detail = f"they were added to {name} while the collector was stopped"
            self._tracker.report(Gap(GapKind.UNPROVED, signed_at, now, "", len(later), detail))
        self._tracker.hear(list(filter(None, map(entry_in, later))), None, now)

    # Closing and deleting.

    @property
    def _file_bytes(self) -> int:
        """Room comes back a file at a time, so a small store needs small files."""
        return min(self._max_file_bytes, self._inventory.limits.room // 16 or _LARGEST_OPEN_FILE)

    def _follow_limits(self) -> None:
        if capacity := self._capacity():
            # The open file, the one before it, and the closed files that are being written.
            limits = Limits(capacity - 3 * min(self._max_file_bytes, capacity // 16), self._max_days)
            known = self._inventory.limits
            # Some file systems report a size that wavers.
            if limits.days != known.days or abs(limits.room - known.room) > known.room / 100:
                self._shares = Shares(limits.room)
                self._add_steps([limits])

    def _close_open_file(self) -> None:
        shares = self._shares if self._inventory.limits.room else None
        stamp = self._next_stamp()
        files = close_lines(self._open.lines(), self._directory, stamp, self._now(), shares)
        self._report_change()
        self._open.close()
        self._open = OpenFile(self._path)
        self._commit(files, source=f"{self._path.name}.{stamp}", rotates=True)

    def _close_inherited_file(self) -> None:
        name = self._inherited[0]
        lines = self._readable_lines(name)
        files = close_lines(lines, self._directory, stamp_in(name), self._now(), None)
        del self._inherited[0]
        self._commit([replace(file, inherited_from=name) for file in files], source=name)

    def _readable_lines(self, name: str) -> Iterator[bytes]:
        """Whatever can still be read of a file. A damaged one must not stop all closing and deleting."""
        try:
            yield from _lines_of(self._directory / name)
        except (FileNotFoundError, *_DAMAGE) as error:
            detail = f"{name} could not be read to its end"
            log.error("%s: %s; what is left of it is kept as .%s.damaged", detail, error, name)
            with suppress(OSError):
                os.link(self._directory / name, self._directory / f".{name}.damaged")
            self._tracker.report(Gap(GapKind.MISSING, self._now(), self._now(), detail=detail))

    def _report_change(self) -> None:
        if self._open.was_changed:
            detail = f"{self._path.name} was changed by someone else"
            log.error("%s", detail)
            self._tracker.report(Gap(GapKind.ALTERED, self._digest_time, self._now(), detail=detail))

    def _delete_what_is_due(self) -> None:
        inventory = self._inventory
        while inventory.limits.room and (deleted := inventory.next_deletion(inventory.limits, self._now())):
            file, smaller = inventory.files[deleted.name], None
            if file.series is Series.EXCESS and deleted.reason == "room":
                smaller = keep_metadata(file, self._readable_lines(file.name), self._directory, deleted.time)
            self._commit([deleted, smaller] if smaller else [deleted])
            log.info("deleted %s, for %s", file.name, deleted.reason)

    def _add_steps(self, steps: Sequence[Step]) -> None:
        self._steps += steps
        for step in steps:
            self._inventory.apply(step)

    def _commit(self, steps: Sequence[Closed | Deleted], source: str = "", rotates: bool = False) -> None:
        self._add_steps(steps)
        self._move = Move([step.name for step in steps], source, rotates)
        self._prepare()

    def _prepare(self) -> None:
        """Finishes what an error or `_commit` has left undone."""
        if self._is_stopped:
            raise OSError("the store is closed")
        if self._move:
            self._sign_draft()
            self._move_files(self._move)
            self._move, self._must_sign = None, True
        if self._must_sign:
            self._sign_draft()
        self._open.open()

    def _move_files(self, move: Move) -> None:
        """May be repeated. Readers pass over closed files for as long as their source is there."""
        source = self._directory / move.source
        if move.rotates and self._path.exists():
            self._path.rename(source)
        for name in move.names:
            with suppress(FileNotFoundError):
                if name in self._inventory.files:
                    hidden_path(self._directory, name).rename(self._directory / name)
                else:
                    (self._directory / name).unlink()
        if move.rotates and source.exists():
            # A shipper reads a renamed file to its end, and may not do so for a deleted one.
            source.replace(self._directory / f".{self._path.name}.closed")
        elif move.source:
            source.unlink(missing_ok=True)
        sync_directory(self._directory)

    # Signing.

    def _sign_draft(self) -> None:
        self._make_draft()
        self._write_draft()
        if self._must_sign:
            self._signer.erase_old_keys()
        self._must_sign = False

    def _make_draft(self) -> None:
        draft = self._next_digest()
        file = self._open
        draft.progress = Progress(
            file.path.name, file.size, file.sha256, file.events, self._is_stopped, self._move
        )
        self._unwritten_draft = self._signer.sign_draft(draft)
        self._signed_at, self._is_signed = self._clock(), True
        self.status = self._status()

    def _write_draft(self) -> None:
        if self._unwritten_draft:
            self._signer.write_draft(self._unwritten_draft)
            self._unwritten_draft = b""

    def _sign_digest(self) -> None:
        self._tracker.settle(self._now())
        if self._open.size:
            self._close_open_file()
            self._delete_what_is_due()
        self._sign_draft()  # a digest leaves out the idle chains, so a kill right after it needs this
        digest = self._next_digest()
        since = min(self._digest_time, digest.time - DIGEST_SECONDS)
        digest.chains = [chain for chain in digest.chains if chain.heard_at >= since]
        self._inventory.count_digest(self._signer.write_digest(digest))
        self._cutoff.add(digest)
        self._recent_gaps += self._tracker.final_gaps
        self._steps, self._tracker.final_gaps, self._digest_time = [], [], digest.time
        self._shares.forget_idle_users(digest.time)
        self._must_sign = True
        self._sign_draft()

    def _next_digest(self) -> Digest:
        now = self._now()
        return Digest(
            version=1,
            number=self._signer.number,
            previous=self._signer.anchor.digest,
            time=now,
            key=self._signer.key,
            complete_until=self._tracker.complete_until(now),
            steps=self._steps,
            gaps=self._tracker.final_gaps,
            open_gaps=self._tracker.open_gaps(now),
            chains=self._tracker.chains,
            inherited=self._inherited,
            uncovered=self._uncovered,
        )

    def _status(self) -> Status:
        inventory, tracker = self._inventory, self._tracker
        firsts = [file.first for file in inventory.oldest_files() if file.series is not Series.READS]
        return Status(
            anchor=self._signer.anchor,
            gaps=[*self._recent_gaps, *tracker.final_gaps, *tracker.open_gaps(self._time)],
            oldest_write=min(firsts, default=None),
            used_bytes=inventory.write_bytes,
            limit_bytes=int(inventory.limits.room * WRITES_PART),
        )

    def _now(self) -> float:
        """It follows the clock's steps, but stands still for a small one back, and at the cutoff."""
        now = max(round(self._clock(), 3), self._cutoff.time)
        if not -_CLOCK_STEP_SECONDS <= now - self._time <= self._longest_pause:
            self._tracker.resume(self._time, now)
            self._time, self._stamp = now, min(self._stamp, stamp_of(now))
        self._time = max(self._time, now)
        return self._time

    def _next_stamp(self) -> str:
        """Later than the one before, unless the clock was set back, and never that of another file."""
        while (stamp := stamp_of(self._now())) <= self._stamp or stamp in "".join(self._inventory.files):
            self._time += 0.001
        self._stamp = stamp
        return stamp


def _lines_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        if path.suffix == SUFFIX:
            yield from lines_in(unpacked(iter(partial(file.read, MIB), b"")))
        else:
            yield from gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file
