"""Follows each sender's chain as its lines arrive, in any order, and finds what is missing. No I/O.

A line that does not go on from a known part begins a part of its own, and parts are joined as the lines
between them arrive. A hole between parts, or silence after the last, is at first a delay, then an open gap
that late lines still fill, and at last a final gap that stands in a digest for good.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from sidecar.audit.annotations import CONTINUES, OWN_EVENT, POD, PUBLIC_KEY, REPLACED, SEAL
from sidecar.audit.chain import (
    IDLE_CHECKPOINT_SECONDS,
    Link,
    digest,
    is_sealed,
    link_of,
    parse_link,
    parse_replacements,
)
from sidecar.trail.digests import Chain, Part, Position, Sender
from sidecar.trail.entry import Entry
from sidecar.trail.retention import DAY_SECONDS
from sidecar.trail.verdict import Gap, GapKind, loss_in

# Two idle checkpoints may be missed. Time in which the collector was away does not count.
PATIENCE_SECONDS: Final = 2.5 * IDLE_CHECKPOINT_SECONDS
# Whoever takes over the collector can wipe the open gaps, so they must not stay open for long.
FINAL_SECONDS: Final = DAY_SECONDS / 2
_FORGET_SECONDS: Final = 7 * DAY_SECONDS

# A sender is not trusted with the size of the digests.
_MOST_PARTS: Final = 32
_MOST_CHAINS: Final = 2000
_MOST_CHAINS_OF_POD: Final = 16
_MOST_ENDS: Final = 2  # of those that a killed run may have had; any later one fits too
_MOST_SEPARATE_GAPS: Final = 100
_LONGEST_TEXT: Final = 320
_MERGE_SECONDS: Final = 60


class ForeignChain(ValueError):
    """A sender has written in a chain that is not its own."""


class ChainTracker:
    """`began` is when the store did. `now` is always the collector's clock, and a gap has the sender's."""

    def __init__(self, chains: Iterable[Chain], gaps: Iterable[Gap], began: float) -> None:
        self.final_gaps = list(gaps)  # until a digest takes them
        self._chains = {chain.id: chain for chain in chains}
        self._began = began
        self._last_sealed: dict[tuple[str, int], int] = {}  # the last own event of each run in the batch

    @property
    def chains(self) -> list[Chain]:
        return list(self._chains.values())

    def check_owner(self, entries: Sequence[Entry], sender: Sender) -> None:
        """Raises ForeignChain. A chain belongs to the sender that was the first to use it."""
        claims = {(link_of(each.original).rsplit(":", 3)[0], _pod_of(each)) for each in entries}
        for prefix, pod in claims:
            chain = self._chains.get(prefix.partition(":")[2])
            if chain and not _is_owner(chain, sender, pod):
                raise ForeignChain(f"the chain {chain.id} belongs to another sender or pod")

    def hear(self, entries: Sequence[Entry], sender: Sender | None, now: float) -> None:
        """Takes stored events. Their sender is None if a kill has made the collector forget who it was."""
        own = (parse_link(link_of(each.original)) for each in entries if OWN_EVENT in each.annotations)
        self._last_sealed = {(link.chain, link.run): link.number for link in own if link}
        for entry in entries:
            self._hear_event(entry, sender, now)

    def _hear_event(self, entry: Entry, sender: Sender | None, now: float) -> None:
        line, time = entry.original, entry.time.timestamp()
        link = parse_link(link_of(line))
        if not link:
            if entry.event_id and entry.annotations.get(OWN_EVENT) != "probe":
                self.report(Gap(GapKind.UNPROVED, time, time, _pod_of(entry), 1, "they are in no chain"))
            return
        chain = self._chains.get(link.chain) or self._new_chain(_pod_of(entry), link.chain, now)
        chain.sender = chain.sender or sender
        chain.heard_at, chain.due = now, now + PATIENCE_SECONDS
        index = _add_line(chain.parts, link, digest(line), time, now)
        if index is None:
            self._hear_again(chain, link, digest(line), time, now)
        elif OWN_EVENT in entry.annotations:
            self._hear_own_event(chain, chain.parts[index], link, entry, now)
        if len(chain.parts) > 1:
            _join_parts(chain.parts)
            if len(chain.parts) > _MOST_PARTS:
                self._give_up_first_hole(chain)

    def resume(self, since: float, now: float) -> None:
        """Nothing could be stored between these times, or the clock was set. Each delay begins anew."""
        since = min(since, now)
        for chain in self._chains.values():
            chain.heard_at = min(chain.heard_at, now)
            if chain.due is not None and chain.due > since:
                chain.due = now + PATIENCE_SECONDS
            for part in chain.parts:
                if part.due > since:
                    part.due = now + PATIENCE_SECONDS
            if chain.repeated:
                chain.repeated.due = min(chain.repeated.due, now)

    def report(self, gap: Gap) -> None:
        """Adds a final gap, to one like it if that is near."""
        crowded = len(self.final_gaps) >= _MOST_SEPARATE_GAPS
        for index, other in enumerate(self.final_gaps):
            is_near = gap.start - _MERGE_SECONDS <= other.end and other.start <= gap.end + _MERGE_SECONDS
            if other.kind is gap.kind and (crowded or (is_near and other.pod == gap.pod)):
                self.final_gaps[index] = replace(
                    other,
                    start=min(gap.start, other.start),
                    end=max(gap.end, other.end),
                    pod=gap.pod if gap.pod == other.pod else "",
                    events=gap.events + other.events,
                )
                return
        self.final_gaps.append(gap)

    def open_gaps(self, now: float) -> list[Gap]:
        return [gap for gap, due in self._doubts(self.chains) if due <= now]

    def complete_until(self, now: float) -> float:
        """The time before which nothing is merely delayed. A live sender's next line always is."""
        return min([now, *(gap.start for gap, due in self._doubts(self.chains) if due > now)])

    def settle(self, now: float) -> None:
        """Makes old gaps final, and forgets old chains."""
        for chain in self.chains:
            if now - chain.heard_at > _FORGET_SECONDS and not chain.due:
                self._forget(chain)
                continue
            while (hole := next(self._holes(chain), None)) and now - hole[1] > FINAL_SECONDS:
                self._give_up_first_hole(chain)
            if chain.repeated and now - chain.repeated.due > FINAL_SECONDS:
                self._give_up_repeat(chain)
            if chain.due is not None and now - chain.due > FINAL_SECONDS:
                for gap, _ in _silence(chain):
                    self.report(gap)
                chain.due = None

    def _new_chain(self, pod: str, chain_id: str, now: float) -> Chain:
        """Whoever has too many chains loses the one that was heard least recently."""
        crowd = [chain for chain in self._chains.values() if chain.pod == pod]
        if len(crowd) < _MOST_CHAINS_OF_POD:
            by_sender: dict[str, list[Chain]] = {}
            for chain in self._chains.values() if len(self._chains) >= _MOST_CHAINS else ():
                by_sender.setdefault(chain.sender.name if chain.sender else "", []).append(chain)
            crowd = max(by_sender.values(), key=len, default=[])
        if crowd:
            self._forget(min(crowd, key=lambda chain: chain.heard_at))
        self._chains[chain_id] = Chain(chain_id, pod, [])
        return self._chains[chain_id]

    def _forget(self, chain: Chain) -> None:
        for gap, _ in self._doubts([chain]):
            self.report(gap)
        del self._chains[chain.id]

    def _hear_again(self, chain: Chain, link: Link, line_digest: str, time: float, now: float) -> None:
        """For a line whose place is used. The collector drops recent repeats, so it is an old one or forged.

        A sidecar repeats the last lines that it sent. So its repeat leads up to a line whose digest is
        known, and that digest proves all of it.
        """
        position, run = (link.run, link.number), chain.repeated
        if run and (run.last, run.last_digest) == _line_before(link):
            run.last, run.last_digest = position, line_digest
            run.start, run.end = min(run.start, time), max(run.end, time)
        else:
            self._give_up_repeat(chain)
            chain.repeated = Part(position, position, line_digest, time, time, due=now)
        if any((part.last, part.last_digest) == (position, line_digest) for part in chain.parts):
            chain.repeated = None

    def _give_up_repeat(self, chain: Chain) -> None:
        for gap, _ in _repeat(chain):
            self.report(gap)
        chain.repeated = None

    def _hear_own_event(self, chain: Chain, part: Part, link: Link, entry: Entry, now: float) -> None:
        annotations, time = entry.annotations, entry.time.timestamp()
        # The key can change only when the sidecar starts again.
        key = chain.key if chain.key and link.run == chain.key_run else annotations.get(PUBLIC_KEY, "")
        # A signature covers all lines before it. So of a backlog's checkpoints only the last is checked.
        is_plain_checkpoint = annotations[OWN_EVENT] == "checkpoint" and REPLACED not in annotations
        is_covered = is_plain_checkpoint and link.number < self._last_sealed[chain.id, link.run]
        if not is_sealed(entry.original, annotations.get(SEAL, ""), "" if is_covered else key):
            self.report(Gap(GapKind.ALTERED, time, time, chain.pod, 1, "a signature is not valid"))
            return
        if link.run >= chain.key_run:
            chain.key, chain.key_run = key, link.run
        kind = part.last_kind = annotations[OWN_EVENT][:_LONGEST_TEXT]
        if kind == "start":
            chain.pod = _pod_of(entry)
        if kind == "start" and part.first == (link.run, 1):
            ends = filter(None, map(parse_link, annotations.get(CONTINUES, "").split()))
            part.follows = [_line_before(end) for end in ends][:_MOST_ENDS]
            part.is_head = not part.follows
        if loss := loss_in(entry, chain.id, chain.pod, min(chain.sealed_at or time, time)):
            self.report(loss)
        for replaced in parse_replacements(annotations.get(REPLACED, "")):
            _put_back(chain.parts, replaced.link, replaced.digest, time, now)
        chain.sealed_at = max(chain.sealed_at, time)

    def _doubts(self, chains: Iterable[Chain]) -> Iterator[tuple[Gap, float]]:
        """Each hole, silence and doubtful repeat, with the time at which it is a gap."""
        for chain in chains:
            yield from self._holes(chain)
            yield from _silence(chain)
            yield from _repeat(chain)

    def _holes(self, chain: Chain) -> Iterator[tuple[Gap, float]]:
        if self._lacks_head(chain):
            first = chain.parts[0]
            events = first.first[1] - 1 if first.first[0] == 1 else 0
            detail = "the beginning of its chain"
            yield Gap(GapKind.MISSING, first.start, first.start, chain.pod, events, detail), first.due
        for before, after in zip(chain.parts, chain.parts[1:], strict=False):
            yield _hole(chain.pod, before, after)

    def _lacks_head(self, chain: Chain) -> bool:
        """A chain may have begun before the store did. One of release 0.2.0 can be idle for any time."""
        first = chain.parts[0]
        is_older = first.due < self._began + 2 * PATIENCE_SECONDS or (chain.key_run and not chain.key)
        return not (first.is_head or is_older)

    def _give_up_first_hole(self, chain: Chain) -> None:
        self.report(next(self._holes(chain))[0])
        if self._lacks_head(chain):
            chain.parts[0].is_head = True
        else:
            _join(chain.parts, 0)


def _pod_of(entry: Entry) -> str:
    return entry.annotations.get(POD, "")[:_LONGEST_TEXT]


def _is_owner(chain: Chain, sender: Sender, pod: str) -> bool:
    if not chain.sender:
        return pod == chain.pod
    may_be_renamed = not (sender.pod or chain.sender.pod)  # a host that keeps its --pki-dir
    return sender.name == chain.sender.name and (pod == chain.pod or may_be_renamed)


def _line_before(link: Link) -> tuple[Position, str]:
    return (link.run, link.number - 1), link.previous_digest


def _add_line(parts: list[Part], link: Link, line_digest: str, time: float, now: float) -> int | None:
    """The place of the part that now ends with the line, or None if it has been heard before."""
    position = link.run, link.number
    index = bisect_right(parts, position, key=lambda part: part.first)
    if index:
        part = parts[index - 1]
        if position <= part.last:
            return None
        if (part.last, part.last_digest) == _line_before(link):
            part.last, part.last_digest, part.end, part.last_kind = position, line_digest, time, ""
            return index - 1
    follows = [_line_before(link)] if link.number > 1 else []
    due = now + PATIENCE_SECONDS
    parts.insert(index, Part(position, position, line_digest, time, time, due, follows, position == (1, 1)))
    return index


def _put_back(parts: list[Part], link: Link, line_digest: str, time: float, now: float) -> None:
    """Mends a chain with what the sidecar says of a line that was refused, or sent in a smaller form."""
    if _add_line(parts, link, line_digest, time, now) is None:
        for part in parts:
            if part.last == (link.run, link.number):
                part.last_digest = line_digest


def _join_parts(parts: list[Part]) -> None:
    for index in reversed(range(len(parts) - 1)):
        before, after = parts[index], parts[index + 1]
        claims = dict(after.follows)
        if before.last in claims:
            fits = claims[before.last] == before.last_digest
        elif claims:
            fits = before.last > min(claims)  # a node that crashed may have forgotten its last lines
        else:
            fits = after.is_head or (before.last_kind == "stop" and after.first == (before.last[0] + 1, 1))
        if fits:
            _join(parts, index)


def _join(parts: list[Part], index: int) -> None:
    before, after = parts[index], parts.pop(index + 1)
    before.last, before.last_digest = after.last, after.last_digest
    before.end, before.last_kind = after.end, after.last_kind


def _hole(pod: str, before: Part, after: Part) -> tuple[Gap, float]:
    start, end = sorted((before.end, after.start))
    run, number = min(dict(after.follows), default=(0, 0))
    if before.last in dict(after.follows):
        detail = "an event is not the one that the next names"
        return Gap(GapKind.ALTERED, start, end, pod, 1, detail), after.due - PATIENCE_SECONDS
    events = number - before.last[1] if run == before.last[0] else 0
    return Gap(GapKind.MISSING, start, end, pod, events), after.due


def _repeat(chain: Chain) -> Iterator[tuple[Gap, float]]:
    if run := chain.repeated:
        events, detail = run.last[1] - run.first[1] + 1, "other events had their places in the chain"
        yield Gap(GapKind.UNPROVED, run.start, run.end, chain.pod, events, detail), run.due


def _silence(chain: Chain) -> Iterator[tuple[Gap, float]]:
    last = chain.parts[-1]
    # Release 0.2.0 signs what it has sent, and then says nothing for as long as it is idle.
    may_be_idle = last.last_kind and not chain.key
    if chain.due is not None and last.last_kind != "stop" and not may_be_idle:
        yield Gap(GapKind.SILENCE, last.end, max(chain.due, last.end), chain.pod), chain.due
