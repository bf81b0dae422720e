"""The check of a collector's folder, or of a copy of it, against its digests.

The collector has followed each chain already, and its digests say what it found. What is left to prove is
that the digests are sound, and that the files are those that they list.
"""

import hashlib
import math
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile
from typing import Final

from sidecar.audit.annotations import POD
from sidecar.support.clock import whole_seconds
from sidecar.trail import digests
from sidecar.trail.blocks import SUFFIX, BadFrame, unpacked
from sidecar.trail.closed_files import STAMP, entry_in, lines_in, namespace_of, stamp_in, stamp_of, user_of
from sidecar.trail.digests import Anchor, Closed, Digest, Move, Progress, Series
from sidecar.trail.folder import Folder
from sidecar.trail.verdict import Expired, Gap, GapKind, Report, TrailScope, timeless_gap
from sidecar.trail.verify_digests import CLOCK_SECONDS, DigestRecord, late_gap, read_draft

_READ_BYTES: Final = 4 << 20
_EVERYTHING: Final = TrailScope()
_CLOSED_NAME: Final = re.compile(rf"({'|'.join(Series)})(-\w+)?-{STAMP}\{SUFFIX}")
_MISSING: Final = "is missing"
_CHANGED: Final = "was changed"
_MISDESCRIBED: Final = "holds other events than its digest says"


def is_store(folder: Folder) -> bool:
    """Also if its digests have been removed."""
    return any(
        name.startswith(f"{digests.DIRECTORY}/") or _CLOSED_NAME.fullmatch(name) for name in folder.sizes()
    )


def verify_store(
    folder: Folder, scope: TrailScope = _EVERYTHING, anchor: Anchor | None = None, *, read_files: bool = True
) -> Report:
    """Raises OSError. Without `read_files`, a file is taken to be sound if it has the right size."""
    # In this order, since a file is listed in a draft before it appears, and a digest follows its draft.
    sizes = folder.sizes()
    record = DigestRecord(folder, sizes, read_draft(folder))
    record.check_anchor(anchor)
    if not record.newest:
        gaps = [timeless_gap(GapKind.ALTERED, "the folder has no sound digest"), *record.faults]
        return Report(gaps=gaps, since=scope.since, until=scope.until, events=0, signed=False)
    files = _FileCheck(folder, sizes, record, record.newest, scope, read_files)
    expired = _expired(record, files.present)
    begins = max([record.begins, *(each.end for each in expired if not each.user)])
    since, until = max(scope.since, begins), min(scope.until, files.until, time.time())
    if record.newest.time > time.time() + CLOCK_SECONDS:
        files.remarks.append(f"The collector's clock is ahead, at {whole_seconds(record.newest.time)}")
    elif scope.since > files.until:
        files.remarks.append(
            "The period that was asked for is not proved yet; an idle pod can take 2 minutes"
        )
    # A gap from before the oldest write that is kept counts only if --since asks for that time.
    judged = scope if math.isfinite(scope.since) or begins == record.begins else scope._replace(since=begins)
    recorded = [*record.gaps, *record.lost_keys.values(), *record.newest.open_gaps]
    found = judged.select(recorded, set(record.pods))
    holes = [] if record.newest.progress else list(_holes_in_copy(record, files.present))
    faults = [gap for gap in (*record.faults, *files.faults, *holes) if scope.overlaps(gap.start, gap.end)]
    return Report(
        gaps=[*faults, *found, *_beyond_proof(scope, begins, files.until)],
        since=min(since, until),
        until=until,
        events=files.events,
        signed=True,
        later_events=files.later_events,
        older_events=files.older_events,
        pods=sorted(pod for pod, heard in record.pods.items() if scope.has_pod(pod) and heard >= since),
        expired=[each for each in expired if scope.overlaps(each.start, each.end)],
        anchor=str(record.anchor),
        remarks=files.remarks,
    )


def _beyond_proof(scope: TrailScope, begins: float, ends: float) -> Iterator[Gap]:
    """A period that was asked for must not lie wholly before the trail, or reach far past its end."""
    if scope.until < begins:
        yield Gap(
            GapKind.UNPROVED, scope.since, scope.until, detail=f"the proof begins at {whole_seconds(begins)}"
        )
    asked = max(filter(math.isfinite, (scope.since, scope.until)), default=ends)
    if asked > ends + CLOCK_SECONDS:
        yield Gap(GapKind.UNPROVED, ends, asked, detail="the newest digest is older than that")


def _expired(record: DigestRecord, present: set[str]) -> list[Expired]:
    """For each user, and for all together."""
    gone: dict[str, list[Closed]] = {}
    for file in record.closed.values():
        if file.series in (Series.CHANGES, Series.EXCESS) and file.name not in present:
            gone.setdefault(file.user, []).append(file)
    return [
        Expired(
            user,
            min(file.first for file in files),
            max(min(file.last, file.time) for file in files),
            sum(file.events for file in files),
        )
        for user, files in gone.items()
    ]


def _holes_in_copy(record: DigestRecord, present: set[str]) -> Iterator[Gap]:
    """An archive keeps what the collector deletes. Once it has begun to, it must have every file."""
    changes = sorted(name for name, file in record.closed.items() if file.series is Series.CHANGES)
    for name in dropwhile(lambda name: name not in present, changes):
        if name not in present:
            file = record.closed[name]
            detail = f"this copy lacks {name}, and the collector has deleted it"
            yield Gap(GapKind.MISSING, file.first, file.last, "", file.events, detail)


class _FileCheck:
    """Holds the files against the digests. In a live store, any of them may go while it is read."""

    def __init__(
        self,
        folder: Folder,
        sizes: dict[str, int],
        record: DigestRecord,
        newest: Digest,
        scope: TrailScope,
        read: bool,
    ) -> None:
        self.faults: list[Gap] = []
        self.remarks: list[str] = []
        self.events = self.later_events = self.older_events = 0
        self.present = (record.closed.keys() & sizes.keys()) | record.inventory.files.keys()
        self._folder, self._sizes, self._newest, self._read = folder, sizes, newest, read
        self._record = self._later = record
        self._scope = scope
        self._move = (newest.progress and newest.progress.move) or Move([])
        self.until = newest.complete_until
        if newest.progress and not self._move.rotates:
            self._check_open_file(newest.progress)  # first, since it is soon closed
        for name in sorted(sizes.keys() - record.closed.keys()):
            self._check_unlisted(name)
        for name in sorted(self.present):
            file = record.closed[name]
            # Only `time` cannot be forged, so a file that claims to be too new is read all the same.
            if max(file.time, file.last) >= scope.since:
                self._check_closed_file(file)

    def _check_open_file(self, signed: Progress) -> None:
        name = signed.open_file
        if not self._read:
            self.events += signed.events
            return
        contents, later = _Contents(self._scope), _Contents()
        with suppress(FileNotFoundError, BadFrame):
            contents.count(lines_in(contents.hashed(self._chunks(name, 0, signed.size))))
            rest = lines_in(self._chunks(name, signed.size, self._sizes.get(name, 0)))
            later.count(filter(_is_finished, rest))
        is_longer = later.unreadable or (later.events and signed.stopped)
        if contents.sha256 == signed.sha256 and not (contents.unreadable or is_longer):
            self.events, self.later_events = self.events + contents.in_scope, later.events
            self._check_age(name, min(contents.first, later.first))
            return
        now = self._reread()
        if now.closed.keys() - self._record.closed.keys() or (is_longer and now is not self._record):
            self.later_events += signed.events
            self._vouch_only_for_closed_files()
        else:
            hint = "" if signed.stopped else f", or was not copied right after {digests.DRAFT}"
            self.faults.append(timeless_gap(GapKind.ALTERED, f"{name} is not as it was signed{hint}"))

    def _check_age(self, name: str, first: float) -> None:
        """A file that is newer than the digests must not add to their past."""
        if first < self._record.cutoff.time:
            self.faults.append(late_gap(name, first, self._newest.time))

    def _vouch_only_for_closed_files(self) -> None:
        """The open file was closed while it was read."""
        times = (file.time for name, file in self._record.closed.items() if name in self._sizes)
        self.until = min(self.until, max(times, default=self._record.begins))

    def _check_unlisted(self, name: str) -> None:
        newest, progress = self._newest, self._newest.progress
        if self._hides_closed_files(name):
            self.faults.append(timeless_gap(GapKind.ALTERED, f"{name} hides the closed files of its time"))
        if name == digests.DRAFT or digests.digest_number(name) or not self._sizes[name]:
            return
        if progress and name == progress.open_file and not self._move.rotates:
            return
        if self._record.uncovered and name.startswith(self._record.uncovered):
            self.remarks.append(f"{name} is another log, which the digests do not cover")
        elif newest.uncovered and name.startswith(newest.uncovered):
            self.faults.append(timeless_gap(GapKind.UNPROVED, f"{name} needs a folder of its own"))
        elif name in self._record.waiting:
            self.remarks.append(f"{name} is older than the digests, which do not cover it yet")
        elif progress and name in (progress.open_file, self._move.source):
            if not any(isinstance(step, Closed) and step.inherited_from == name for step in newest.steps):
                self._check_unsigned(name)  # it is being closed
        elif not progress and self._may_be_in_next_digest(name):
            self.later_events += self._check_unsigned(name)
        elif self._sizes_now.get(name):
            self.faults.append(timeless_gap(GapKind.ALTERED, f"{name} is in no digest"))

    def _hides_closed_files(self, name: str) -> bool:
        """Readers take a plain file, even an empty one, for the source of unfinished closed files."""
        if name.endswith(SUFFIX) or not (stamp := stamp_in(name)):
            return False
        files = (self._record.closed[each] for each in self.present if stamp in each)
        return not all(map(self._is_being_closed, files)) and name in self._sizes_now

    def _is_being_closed(self, file: Closed) -> bool:
        return file.name in self._move.names and file in self._newest.steps

    def _may_be_in_next_digest(self, name: str) -> bool:
        """An archive can have a file before it has the digest that lists it."""
        keeps_old_stamp = name.startswith(Series.METADATA) or bool(self._record.waiting)
        return name.endswith(SUFFIX) and (keeps_old_stamp or stamp_in(name) >= stamp_of(self._newest.time))

    def _check_unsigned(self, name: str) -> int:
        """Returns how many events the file has."""
        contents, chunks = _Contents(), self._chunks(name, 0, self._sizes[name])
        try:
            with suppress(FileNotFoundError):
                lines = lines_in(unpacked(chunks) if name.endswith(SUFFIX) else chunks)
                contents.count(filter(_is_finished, lines))
        except BadFrame:
            contents.unreadable += 1
        if contents.unreadable:
            self.faults.append(timeless_gap(GapKind.ALTERED, f"{name} is in no digest"))
        self._check_age(name, contents.first)
        return contents.events

    def _check_closed_file(self, file: Closed) -> None:
        contents = _Contents(self._scope)
        try:
            problem = self._problem_with(file, contents)
        except FileNotFoundError:
            if self._is_being_closed(file):
                self._vouch_only_for_closed_files()
                return
            if file.name not in self._record.inventory.files or self._was_deleted(file):
                self.present.remove(file.name)
                return
            problem = _MISSING
        if problem:
            start = min(file.first, file.time) if problem == _MISSING else -math.inf
            end = max(file.last, file.time)
            self.faults.append(Gap(GapKind.ALTERED, start, end, "", file.events, f"{file.name} {problem}"))
        elif file.inherited_from:
            self.older_events += contents.in_scope if self._read else file.events
        else:
            self.events += contents.in_scope if self._read else file.events

    def _problem_with(self, file: Closed, contents: "_Contents") -> str:
        if self._sizes.get(file.name, file.size) != file.size:
            return _CHANGED
        if not self._read and file.name in self._sizes:
            return ""
        try:
            lines = lines_in(unpacked(contents.hashed(self._chunks(file.name, 0, file.size))))
            contents.count(lines, with_users=file.series is Series.METADATA)
        except BadFrame:
            return _CHANGED
        if contents.sha256 != file.sha256:
            return _CHANGED
        is_as_listed = (
            contents.events == file.events
            and (file.first <= contents.first and contents.last <= file.last)
            and all(file.user in (user, namespace_of(user)) for user in contents.users)
            and (file.inherited_from or not contents.unreadable)  # release 0.2.0 kept torn lines
        )
        return "" if is_as_listed else _MISDESCRIBED

    def _chunks(self, name: str, start: int, end: int) -> Iterator[bytes]:
        while start < end and (chunk := self._folder.read(name, start, min(end - start, _READ_BYTES))):
            start += len(chunk)
            yield chunk

    @cached_property
    def _sizes_now(self) -> dict[str, int]:
        return self._folder.sizes()

    def _was_deleted(self, file: Closed) -> bool:
        """Whether retention took it after the digests were read."""
        later = self._reread() if file.name in self._later.inventory.files else self._later
        return file.name not in later.inventory.files

    def _reread(self) -> DigestRecord:
        """The digests as they are now, or as they were if they have not changed or cannot be believed."""
        draft = read_draft(self._folder)
        if draft != self._later.draft:
            later = DigestRecord(self._folder, self._folder.sizes(), draft)
            later.check_anchor(self._record.anchor)
            is_sound = not later.faults and later.lost_keys.keys() == self._record.lost_keys.keys()
            if is_sound and later.closed.keys() >= self._record.closed.keys():
                self._later = later
                known = {*self._record.gaps, *self.faults}
                self.faults += [gap for gap in later.gaps if gap.kind is GapKind.DELETED and gap not in known]
        return self._later


def _is_finished(line: bytes) -> bool:
    """False for a last line that is still being written."""
    return line.endswith(b"\n") or entry_in(line) is not None


class _Contents:
    """What a file really holds."""

    def __init__(self, scope: TrailScope = _EVERYTHING) -> None:
        self._scope = scope
        self.events = self.in_scope = self.unreadable = 0
        self.first, self.last = math.inf, -math.inf
        self.users: set[str] = set()
        self._hash = hashlib.sha256()

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def hashed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hash.update(chunk)
            yield chunk

    def count(self, lines: Iterable[bytes], with_users: bool = False) -> None:
        times, scope = [], self._scope
        for entry in map(entry_in, lines):
            if not entry:
                self.unreadable += 1
                continue
            times.append(seconds := entry.time.timestamp())
            if scope.since <= seconds <= scope.until and scope.has_pod(entry.annotations.get(POD, "")):
                self.in_scope += 1
            if with_users:
                self.users.add(user_of(entry))
        if times:
            self.events, self.first, self.last = len(times), min(times), max(times)
