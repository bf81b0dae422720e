"""The check of logs that have no digests: a sidecar's own, or what a receiver kept.

Only the chains can vouch for them. A chain proves what stands before its last signature, and cannot show
that a whole pod is missing.
"""

import math
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from types import MappingProxyType
from typing import Final, NamedTuple

from sidecar.audit.annotations import CONTINUES, OWN_EVENT
from sidecar.audit.chain import IDLE_CHECKPOINT_SECONDS, parse_link
from sidecar.trail.console import counted
from sidecar.trail.reader import Logs
from sidecar.trail.scratch import scratch_database
from sidecar.trail.stretches import Mark, Run, Stretch, Stretches
from sidecar.trail.verdict import Gap, GapKind, Report, TrailScope, is_name_of, loss_in, timeless_gap

# A checkpoint follows an event within ten seconds. The rest allows for a slow disk, and for two clocks.
_UNSIGNED_SECONDS: Final = 30
_EVERYTHING: Final = TrailScope()
_NO_KEYS: Final[Mapping[str, str]] = MappingProxyType({})


def verify_log(
    logs: Logs,
    scope: TrailScope = _EVERYTHING,
    *,
    keys: Mapping[str, str] = _NO_KEYS,
    running: bool = False,
    running_pods: Sequence[str] = (),
    gaps_only: bool = False,
) -> Report:
    """`keys` are the public keys that are trusted, in base64 and by their IDs."""
    now = time.time()
    with scratch_database() as database:
        stretches = Stretches(database, keys, gaps_only=gaps_only)
        stretches.add_all(logs.one_after_another())
        by_chain = groupby(stretches.runs(), attrgetter("chain"))
        chains = [_ChainCheck(stretches, list(runs)) for _, runs in by_chain]
    for chain in chains:
        chain.check_beginning(chains, scope)
        chain.check_end(now if running or any(is_name_of(name, chain.pod) for name in running_pods) else None)
        chain.check_keys(keys, gaps_only)
    gaps = [*_gaps_outside_chains(stretches, logs), *(gap for chain in chains for gap in chain.gaps)]
    chosen = [chain for chain in chains if scope.has_pod(chain.pod)]
    begins = min((chain.first.time for chain in chosen), default=now)
    ends = max((chain.last.time for chain in chosen), default=now)
    since = max([scope.since, begins, *(chain.first.time for chain in chosen if chain.lacks_head)])
    until = min([scope.until, ends, *(chain.signed_until for chain in chosen)])
    torn = counted(logs.cut_short, "torn line")
    return Report(
        gaps=scope.select(gaps, {chain.pod for chain in chains}),
        since=min(since, until),
        until=until,
        events=sum(chain.events - chain.unsigned for chain in chosen),
        signed=bool(keys) and not gaps_only,
        later_events=sum(chain.unsigned for chain in chosen),
        pods=sorted({chain.pod for chain in chosen}),
        remarks=[f"{torn}, such as a kill or a full disk leaves, did not count"] * bool(logs.cut_short),
    )


def _gaps_outside_chains(stretches: Stretches, logs: Logs) -> Iterator[Gap]:
    for place, events in stretches.unchained.values():
        detail = f"from {place} on they are in no chain: inserted, or written by 0.1.0 or another program"
        yield timeless_gap(GapKind.UNPROVED, detail, events)
    if damaged := logs.damaged - logs.cut_short:
        yield timeless_gap(GapKind.UNPROVED, f"{counted(damaged, 'place')} could not be read")
    elif not (stretches.unchained or stretches.runs()):
        yield timeless_gap(GapKind.UNPROVED, "there are none in the input")


class _WalkedRun(NamedTuple):
    run: Run
    first: Mark
    last: Mark
    last_digest: str

    @property
    def is_stopped(self) -> bool:
        event = self.run.own_events.get(self.last.number)
        return event is not None and event.annotations[OWN_EVENT] == "stop"


class _ChainCheck:
    """What one pod's sidecar wrote to one backend, over all its runs."""

    def __init__(self, stretches: Stretches, runs: list[Run]) -> None:
        self.gaps: list[Gap] = []
        self.events = self.unsigned = 0
        self.signed_until = math.inf
        self.pod = next((run.pod for run in runs if run.seals), runs[0].pod)
        self._seals = sorted(((run.number, n), time) for run in runs for n, time in run.seals.items())
        self._runs = [self._walk(run, stretches.of(run)) for run in runs]
        self.first, self.last = self._runs[0].first, self._runs[-1].last
        self.lacks_head = (runs[0].number, self.first.number) != (1, 1)
        for walked in self._runs:
            self._check_own_events(walked)
        for before, after in pairwise(self._runs):
            self._check_continuation(before, after)

    def check_beginning(self, chains: "list[_ChainCheck]", scope: TrailScope) -> None:
        """Rotation takes the oldest lines of a log, whoever wrote them."""
        is_out_of_turn = any(
            other.first.time + other.lacks_head * 2 * IDLE_CHECKPOINT_SECONDS < self.first.time
            for other in chains
            if self._shares_log_with(other)
        )
        is_only_its_stop = self.events == 1 and self._runs[0].is_stopped
        if self.lacks_head and (is_out_of_turn or is_only_its_stop or math.isfinite(scope.since)):
            events = self.first.number - 1 if self._runs[0].run.number == 1 else 0
            detail = f"before {self.first.place}"
            self.gaps.append(Gap(GapKind.MISSING, -math.inf, self.first.time, self.pod, events, detail))

    def check_end(self, now: float | None) -> None:
        """`now` is None unless the sidecar is said to be running. No unsigned time in the log is believed."""
        walked = self._runs[-1]
        run = walked.run
        if walked.is_stopped:
            return
        number, signed_at = max(run.seals.items(), default=(walked.first.number - 1, -math.inf))
        self.unsigned, self.signed_until = max(self.last.number - number, 0), signed_at
        if now is None:
            detail = f"its log ends at {self.last.place}; give --running if the sidecar still runs"
        elif now - signed_at > IDLE_CHECKPOINT_SECONDS + _UNSIGNED_SECONDS and (
            run.names_key or self.unsigned
        ):
            detail = f"a running sidecar would have signed its log since; it ends at {self.last.place}"
        elif self.unsigned and abs(now - self.last.time) > _UNSIGNED_SECONDS:
            detail = f"a running sidecar would have signed {self.last.place} by now"
        else:
            return
        self.gaps.append(Gap(GapKind.SILENCE, signed_at, math.inf, self.pod, detail=detail))

    def check_keys(self, keys: Mapping[str, str], gaps_only: bool) -> None:
        """A run vouches for those before it, so a key that was added later is no fault."""
        run = self._runs[-1].run
        if gaps_only:
            return
        if any(walked.run.reencoded for walked in self._runs):
            detail = "the copy was re-encoded, so only gaps can be found; if that is enough, give --gaps-only"
        elif keys and run.key_id and run.key_id not in keys:
            detail = f"they are signed with key {run.key_id}, which was not given"
        else:
            return
        self.gaps.append(Gap(GapKind.UNPROVED, -math.inf, math.inf, self.pod, self.events, detail))

    def _shares_log_with(self, other: "_ChainCheck") -> bool:
        mine, theirs = self._runs[0].run, other._runs[0].run
        return mine.source == theirs.source or all(run.chain.endswith("-webhook") for run in (mine, theirs))

    def _walk(self, run: Run, stretches: Iterator[Stretch]) -> _WalkedRun:
        """Joins the stretches, one by one, to the unbroken part that ends furthest."""
        part = _mended(run, next(stretches))
        first = part.first
        for stretch in (_mended(run, each) for each in stretches):
            self._add_refused_lines(run, part, before=stretch.first.number)
            overlap = part.last.number + 1 - stretch.first.number
            if overlap < 0:
                detail = f"between {part.last.place} and {stretch.first.place}"
                self._missing(
                    (run.number, part.last.number), (run.number, stretch.first.number), -overlap, detail
                )
                self.events += len(part.hashes)
                part = stretch
                continue
            known = part.hashes[len(part.hashes) - overlap :][: len(stretch.hashes)]
            if run.reencoded:
                pass
            elif known != stretch.hashes[:overlap]:
                self._altered(f"from {stretch.first.place} on, a place in the chain has two different events")
            elif not overlap and stretch.previous_digest != part.last_digest:
                self._altered(f"{part.last.place} is not the event that {stretch.first.place} names")
            if stretch.last.number > part.last.number:
                part.hashes += stretch.hashes[overlap:]
                part.last, part.last_digest = stretch.last, stretch.last_digest
        self._add_refused_lines(run, part, before=math.inf)
        self.events += len(part.hashes)
        return _WalkedRun(run, first, part.last, part.last_digest)

    def _add_refused_lines(self, run: Run, part: Stretch, before: float) -> None:
        """Puts back the lines that a receiver refused, as the sidecar described them."""
        while (number := part.last.number + 1) < before and (replaced := run.replacements.get(number)):
            if not run.reencoded and replaced.link.previous_digest != part.last_digest:
                self._altered(f"{part.last.place} is not the event that the sidecar sent")
            part.last, part.last_digest = part.last._replace(number=number), replaced.digest
            part.hashes.append(hash(replaced.digest))

    def _check_own_events(self, walked: _WalkedRun) -> None:
        run = walked.run
        if run.broken_seals and not run.reencoded:
            others = len(run.broken_seals) - 1
            self._altered(
                f"the signature at {run.broken_seals[0]} is not valid"
                + f", nor are {others:,} more" * bool(others)
            )
        for number, event in run.own_events.items():
            if loss := loss_in(event, run.chain, self.pod, self._signed_before((run.number, number - 1))):
                self.gaps.append(loss)
            if event.annotations[OWN_EVENT] == "stop" and number < walked.last.number:
                self._altered(f"{walked.last.place} stands after the sidecar's stop at {event.place}")

    def _check_continuation(self, before: _WalkedRun, after: _WalkedRun) -> None:
        """A run's start event says where the run before it ended."""
        run, last = before.run, before.last
        claims = " ".join(event.annotations.get(CONTINUES, "") for event in after.run.own_events.values())
        ends = {
            (end.run, end.number - 1): end.previous_digest
            for end in filter(None, map(parse_link, claims.split()))
        }
        position, following = (run.number, last.number), (after.run.number, after.first.number)
        between = f"between {last.place} and {after.first.place}"
        if position in ends and (run.reencoded or ends[position] == before.last_digest):
            if after.first.number > 1:
                self._missing(position, following, after.first.number - 1, between)
        elif not ends:
            self._missing(position, following, 0, between)
        elif position < min(ends):
            end_run, end_number = min(ends)
            self._missing(
                position, following, end_number - last.number if end_run == run.number else 0, between
            )
        else:
            self._altered(f"{after.first.place} says that the run before did not end with {last.place}")

    def _missing(self, after: tuple[int, int], before: tuple[int, int], events: int, detail: str) -> None:
        """The period is between signed times, since a forger may have changed the others."""
        later = self._seals[bisect_left(self._seals, (before, -math.inf)) :][:1]
        end = later[0][1] if later else math.inf
        self.gaps.append(Gap(GapKind.MISSING, self._signed_before(after), end, self.pod, events, detail))

    def _signed_before(self, position: tuple[int, int]) -> float:
        index = bisect_left(self._seals, (position, math.inf))
        return self._seals[index - 1][1] if index else -math.inf

    def _altered(self, detail: str) -> None:
        """Whatever time and pod it claims, a forged event may be about any other."""
        self.gaps.append(timeless_gap(GapKind.ALTERED, detail))


def _mended(run: Run, stretch: Stretch) -> Stretch:
    """A smaller form that a receiver took ends its stretch, since the next line names the whole one."""
    replaced = run.replacements.get(stretch.last.number)
    if replaced and replaced.substitute_digest == stretch.last_digest:
        stretch.last_digest, stretch.hashes[-1] = replaced.digest, hash(replaced.digest)
    return stretch
