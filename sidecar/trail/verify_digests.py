"""Reads a store's digests in order, and checks that each follows from those before it.

Signatures keep out a forger who has no key. One who has the newest key can sign what they like from then on,
so a digest must also be unable to undo an earlier one: it may not list a file anew, delete one that retention
would have kept, or bring events from long ago.
"""

import math
import time
from typing import Final

from msgspec.structs import replace

from sidecar.trail import digests
from sidecar.trail.digests import Anchor, Closed, Cutoff, Deleted, Digest, Limits, Series
from sidecar.trail.folder import Folder, Range
from sidecar.trail.retention import DAY_SECONDS, Inventory
from sidecar.trail.verdict import Gap, GapKind, lost_key_gap, timeless_gap

CLOCK_SECONDS: Final = 900  # by which clocks may differ, and a live store's proof may lag

_LARGEST_DIGEST: Final = 64 << 20
# Until a lower limit is this old, it does not excuse a deletion.
_LOWERED_LIMIT_SECONDS: Final = 7 * DAY_SECONDS
_MOST_UNLISTED_DIGESTS: Final = 12


def read_draft(folder: Folder) -> bytes:
    try:
        return folder.read(digests.DRAFT, 0, _LARGEST_DIGEST)
    except FileNotFoundError:
        return b""


def late_gap(name: str, start: float, end: float) -> Gap:
    return Gap(GapKind.UNPROVED, start, end, detail=f"some in {name} arrived long after their time")


class DigestRecord:
    """What the digests say, and in `faults` what is wrong with them."""

    def __init__(self, folder: Folder, sizes: dict[str, int], draft: bytes) -> None:
        self.faults: list[Gap] = []
        self.gaps: list[Gap] = []
        self.pods: dict[str, float] = {}  # and when each was last heard
        self.closed: dict[str, Closed] = {}  # deleted ones too
        self.waiting: set[str] = set()  # files that the first digest inherited, and that are not closed yet
        self.draft = draft
        self.uncovered = ""
        self.inventory = Inventory()
        self.anchor = Anchor("")
        self.begins = math.inf
        self.newest: Digest | None = None
        self.cutoff = Cutoff()
        self.lost_keys: dict[int, Gap] = {}  # by the number of the digest that another key has signed
        self._numbers: dict[str, int] = {}  # of the digests, by their hashes
        self._latest_time = 0.0
        self._earlier_limits: list[tuple[Limits, float]] = []  # and when each was replaced
        self._replaceable: Closed | None = None

        pending = self._parse(digests.DRAFT, draft) if draft else None
        numbers = set(filter(None, map(digests.digest_number, sizes)))
        if pending:  # which may have been made since the listing
            numbers.update(range(max(numbers, default=0) + 1, pending.number)[:_MOST_UNLISTED_DIGESTS])
        names = [digests.digest_name(number) for number in sorted(numbers)]
        ranges = (Range(name, 0, min(sizes.get(name, _LARGEST_DIGEST), _LARGEST_DIGEST)) for name in names)
        for name, stored in zip(names, folder.read_many(ranges), strict=True):
            if stored and (digest := self._parse(name, stored)):
                self._add(name, digest)
                self.inventory.count_digest(len(stored))
                self.anchor = Anchor(self.anchor.first_key or digest.key, digests.hash_of(stored))
                self._numbers[self.anchor.digest] = digest.number
            elif name in sizes and not stored:
                self._fault(f"{name} is empty")
        # For a moment after a digest is written, the draft is still the one that it was made from.
        if pending and not (
            self.newest and (pending.number, pending.key) == (self.newest.number, self.newest.key)
        ):
            self._add(digests.DRAFT, pending)

    def check_anchor(self, anchor: Anchor | None) -> None:
        if anchor and anchor.first_key != self.anchor.first_key:
            self._fault("the first key is not the anchor's, so the digests were made anew")
        elif anchor and anchor.digest and anchor.digest not in self._numbers:
            self._fault("the anchor's digest is not here, so the newest digests were removed or replaced")
        for number, gap in self.lost_keys.items():
            if anchor and self._numbers.get(anchor.digest, 0) < number:  # so it proves nothing from there on
                self.lost_keys[number] = replace(gap, end=math.inf)

    def _parse(self, name: str, stored: bytes) -> Digest | None:
        try:
            return digests.parse(stored)
        except ValueError as error:
            self._fault(f"{name}: {error}")
            return None

    def _add(self, name: str, digest: Digest) -> None:
        if problem := self._problem_with(name, digest):
            self._fault(f"{name} {problem}")
        if not self.newest:
            self.begins, self.uncovered = digest.time, digest.uncovered
            sources = (step.inherited_from for step in digest.steps if isinstance(step, Closed))
            self.waiting = {*digest.inherited, *sources}
        elif digest.key != self.newest.next_key and digest.previous == self.anchor.digest:
            self.lost_keys[digest.number] = lost_key_gap(*sorted((self.newest.time, digest.time)))
        self._latest_time = max(self._latest_time, digest.time)
        for step in digest.steps:
            if isinstance(step, Limits):
                self._earlier_limits.append((self.inventory.limits, self._latest_time))
            elif step.time < self.cutoff.time:
                self._fault(f"{name} says that {step.name} was closed or deleted long before its own time")
            if isinstance(step, Closed):
                self._check_closing(name, step)
            self._replaceable = self._check_deletion(name, step) if isinstance(step, Deleted) else None
            self.inventory.apply(step)
        self.waiting.intersection_update(digest.inherited)
        self.gaps += digest.gaps
        for chain in digest.chains:
            self.pods[chain.pod] = max(chain.heard_at, self.pods.get(chain.pod, 0))
        self.cutoff.add(digest)
        self.newest = digest

    def _problem_with(self, name: str, digest: Digest) -> str:
        before, is_draft = self.newest, name == digests.DRAFT
        if not is_draft and name != digests.digest_name(digest.number):
            return "has the number of another"
        if is_draft == bool(digest.next_key) or is_draft != bool(digest.progress):
            return "is not of the kind that its name says"
        if digest.number != (before.number if before else 0) + 1 or digest.previous != self.anchor.digest:
            return "does not follow the digest before it"
        if digest.time < self.cutoff.time:
            return "is dated long before the digest before it"
        return "vouches for a time after its own" if digest.complete_until > digest.time else ""

    def _check_closing(self, name: str, file: Closed) -> None:
        if file.name in self.closed:
            self._fault(f"{name} lists {file.name} a second time")
            return
        self.closed[file.name] = file
        if file.series is Series.METADATA:
            whole = self._replaceable
            fits = whole and (whole.series, whole.user, whole.events) == (
                Series.EXCESS,
                file.user,
                file.events,
            )
            if not (whole and fits and (whole.first, whole.last) == (file.first, file.last)):
                self._fault(f"{file.name} does not take the place of a deleted file")
        elif file.inherited_from:
            if file.inherited_from not in self.waiting:
                detail = f"the collector found {file.inherited_from} in its folder"
                self.gaps.append(Gap(GapKind.UNPROVED, -math.inf, file.time, "", file.events, detail))
        elif file.first < self.cutoff.time:
            self.gaps.append(late_gap(file.name, file.first, file.time))

    def _check_deletion(self, name: str, deleted: Deleted) -> Closed | None:
        file = self.inventory.files.get(deleted.name)
        now = min(deleted.time, time.time() + CLOCK_SECONDS)  # a date in the future excuses nothing
        if not file:
            self._fault(f"{name} deletes {deleted.name}, which was not there")
        elif self.inventory.next_deletion(self._widest_limits(now), now) != replace(deleted, time=now):
            detail = f"the limits of the week before did not call for the deletion of {file.name}"
            self.gaps.append(Gap(GapKind.DELETED, min(file.first, now), now, "", file.events, detail))
        return file

    def _widest_limits(self, now: float) -> Limits:
        recent = self._earlier_limits = [
            (limits, ended)
            for limits, ended in self._earlier_limits
            if limits.room and ended > now - _LOWERED_LIMIT_SECONDS
        ]
        each = [self.inventory.limits, *(limits for limits, _ in recent)]
        days = [limits.days for limits in each]
        return Limits(max(limits.room for limits in each), max(days) if all(days) else 0)

    def _fault(self, detail: str) -> None:
        self.faults.append(timeless_gap(GapKind.ALTERED, detail))
