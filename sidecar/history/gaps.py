"""The periods in which a log may lack events, as the sidecar's chains and its reports of losses show them.

Only the numbers in the links are followed, and in any order. Checking the hashes is the job of `verify`.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import accumulate
from math import inf
from operator import attrgetter
from typing import Final

from sidecar.audit.annotations import CHAIN, CONTINUES, OWN_EVENT, POD, REPLACED
from sidecar.audit.chain import Link, parse_link
from sidecar.trail.blocks import SUFFIX
from sidecar.trail.console import counted
from sidecar.trail.entry import Entry
from sidecar.trail.verdict import Gap, GapKind

_MOST_NAMED: Final = 3


class Gaps:
    def __init__(self, gaps: Iterable[Gap] = ()) -> None:
        self.all = sorted(set(gaps), key=lambda gap: (gap.start, gap.end, gap.pod))
        self._starts = [gap.start for gap in self.all]
        # For each gap, the one that ends last of those that start no later.
        self._longest: list[Gap] = list(accumulate(self.all, _ending_later))

    def between(self, start: float, end: float) -> Gap | None:
        """A gap that overlaps this period, if any does."""
        count = bisect_left(self._starts, end)
        return self._longest[count - 1] if count and self._longest[count - 1].end > start else None

    def remarks(self, since: datetime | None, until: datetime | None) -> Iterator[str]:
        start, end = since.timestamp() if since else -inf, until.timestamp() if until else inf
        gaps = [gap for gap in self.all if gap.start < end and gap.end >= start]
        yield from (f"the log has a gap: {gap.describe()}" for gap in gaps[:_MOST_NAMED])
        if len(gaps) > _MOST_NAMED:
            yield f"the log has {counted(len(gaps) - _MOST_NAMED, 'more gap')}; `verify` lists them"


def _ending_later(one: Gap, other: Gap) -> Gap:
    return other if other.end > one.end else one


class _Stretch:
    """Events with consecutive numbers in one run."""

    def __init__(self, link: Link, prefix: str, time: datetime) -> None:
        self.run, self.first, self.last = link.run, link.number, link.number
        self.first_time = self.last_time = time
        self.prefix = prefix  # of its links, before the number


class _Chain:
    def __init__(self) -> None:
        self.pod = ""
        self.stretches: list[_Stretch] = []
        self.checkpoints: list[float] = []
        self.losses: list[float] = []
        # By run: each run and number at which it may continue.
        self.ends_before: dict[int, set[tuple[int, int]]] = {}


class GapFinder:
    """Must be given every event. Those in a collector's closed files are left to its digests."""

    def __init__(self, reads_stores: bool) -> None:
        self._reads_stores = reads_stores
        self._chains: defaultdict[str, _Chain] = defaultdict(_Chain)
        self._next: dict[str, _Stretch] = {}  # by the link, without its digest, that would continue it
        self._found: Gaps | None = None
        self._first, self._last = datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)

    def watching(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            # A collector sorts a chain's events into several closed files, and deletes some sooner.
            if not (self._reads_stores and entry.source.endswith(SUFFIX)):
                annotations, time = entry.annotations, entry.time
                self._first, self._last = min(self._first, time), max(self._last, time)
                if CHAIN in annotations:
                    if stretch := self._next.pop(annotations[CHAIN][:-65], None):
                        stretch.last += 1
                        stretch.last_time = time
                    if stretch := stretch or self._begin_stretch(entry):
                        self._next[f"{stretch.prefix}:{stretch.last + 1}"] = stretch
                if OWN_EVENT in annotations:
                    self._add_own_event(entry)
            yield entry

    def span(self) -> tuple[float, float] | None:
        """The times of the first and the last event."""
        return (self._first.timestamp(), self._last.timestamp()) if self._first <= self._last else None

    def gaps(self) -> Gaps:
        if not self._found:
            chains = self._chains.values()
            beginning = min(
                (each.first_time for chain in chains for each in chain.stretches), default=self._first
            ).timestamp()
            found = [
                gap for chain in chains for gap in _holes(chain, inf if self._reads_stores else beginning)
            ]
            self._found = Gaps([*found, *(gap for chain in chains for gap in _losses(chain, beginning))])
        return self._found

    def _begin_stretch(self, entry: Entry) -> _Stretch | None:
        if not (link := parse_link(entry.annotations[CHAIN])):
            return None
        chain, time = self._chains[link.chain], entry.time
        chain.pod, self._found = entry.annotations.get(POD, ""), None
        latest = chain.stretches[-1] if chain.stretches else None
        if latest and (latest.run, latest.first) == (link.run, link.number + 1):  # an export, newest first
            latest.first, latest.first_time = link.number, time
            return None
        prefix = entry.annotations[CHAIN].rsplit(":", 2)[0]
        chain.stretches.append(_Stretch(link, prefix, time))
        return chain.stretches[-1]

    def _add_own_event(self, entry: Entry) -> None:
        annotations = entry.annotations
        link = parse_link(annotations.get(CHAIN, ""))
        chain, kind = self._chains[link.chain if link else ""], annotations[OWN_EVENT]
        if kind == "checkpoint":
            chain.checkpoints.append(entry.time.timestamp())
        elif kind == "loss" and REPLACED not in annotations:  # which leaves a hole, or a smaller event
            chain.losses.append(entry.time.timestamp())
            self._found = None
        elif link and CONTINUES in annotations:
            ends = map(parse_link, annotations[CONTINUES].split())
            chain.ends_before[link.run] = {(end.run, end.number) for end in ends if end}


def _holes(chain: _Chain, beginning: float) -> Iterator[Gap]:
    """`beginning` is the time at which the first of all chains begins."""
    if not chain.stretches:
        return
    before, *later = sorted(chain.stretches, key=attrgetter("run", "first", "last", "first_time"))
    if (before.run, before.first) != (1, 1) and before.first_time.timestamp() > beginning:
        yield Gap(
            GapKind.MISSING,
            beginning,
            before.first_time.timestamp(),
            chain.pod,
            detail="its log begins later than others",
        )
    for stretch in later:
        if stretch.run == before.run:
            missing = stretch.first - before.last - 1
            is_whole = missing <= 0
        else:
            ends, missing = chain.ends_before.get(stretch.run), 0  # nobody knows how many
            is_whole = stretch.first == 1 and (not ends or (before.run, before.last + 1) in ends)
        if not is_whole:
            start, end = sorted((before.last_time.timestamp(), stretch.first_time.timestamp()))
            margin = 0.001 if start == end else 0  # a pipeline has rounded the times
            yield Gap(GapKind.MISSING, start - margin, end + margin, chain.pod, missing)
        if (stretch.run, stretch.last) > (before.run, before.last):
            before = stretch


def _losses(chain: _Chain, beginning: float) -> Iterator[Gap]:
    """A checkpoint is written only when no loss waits to be reported."""
    checkpoints = sorted(chain.checkpoints)
    for time in chain.losses:
        count = bisect_right(checkpoints, time)
        yield Gap(
            GapKind.LOSS,
            checkpoints[count - 1] if count else beginning,
            time,
            chain.pod,
            detail="the sidecar lost events",
        )
