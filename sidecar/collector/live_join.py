"""Makes one stream of the sidecars' events and kube-apiserver's, as they arrive. No I/O; times are passed in.

`join` sees both logs whole. Here an event waits briefly for the other server's record of the same request,
and then it and its look-alikes are paired by the same rules.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Final

from sidecar.audit.levels import FINAL_STAGES
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.support.metrics import Tally
from sidecar.trail.entry import Entry
from sidecar.trail.merging import marked_ambiguous, merged
from sidecar.trail.pairing import Unmatched, join_key, pair_entries

# Long enough for kube-apiserver's batch wait of 1 s, and short enough to forward within 2 s.
WAIT_SECONDS: Final = 1.5
# Long enough for a sidecar's batch wait of 0.1 s.
SHORTEST_WAIT_SECONDS: Final = 0.5
# A write that an audited server carried out has a sidecar's event too, which may be waiting out a back-off.
WAIT_FOR_DELAYED_SIDECAR_SECONDS: Final = 15.0

MAX_HELD_BYTES: Final = 128 << 20
_BYTES_PER_VALUE: Final = 60  # once it is decoded
_LONGEST_WAIT_SECONDS: Final = 4.5
_CLOCK_SKEW_SECONDS: Final = 5.0
_REMEMBERED_UNJOINED: Final = 100_000
_MOST_GROUPS: Final = 1000

_RESULTS: Final = Tally(
    "audit_sidecar_collector_joins",
    "Forwarded events by result: joined, alone, ambiguous or late.",
    ["result"],
).counts


@dataclass(slots=True)
class _LookAlikes:
    since: float
    due: float = 0.0
    latest_due: float | None = None  # set by the first of the sidecars' events
    entries: list[Entry] = field(default_factory=list)

    def is_only_partner_of(self, sidecars: Entry) -> bool:
        """Whether all that is held is kube-apiserver's event with the same outcome."""
        if len(self.entries) != 1 or self.entries[0].event_id:
            return False
        return (self.entries[0].stage, self.entries[0].code) == (sidecars.stage, sidecars.code)


class LiveJoin:
    """`add` takes events, and `release` gives each back once, with the lines to forward for it."""

    def __init__(self) -> None:
        self._ready: list[Entry] = []
        self._held: dict[bytes, _LookAlikes] = {}
        self._held_bytes = 0
        # A heap, in which a deadline that was moved stays. Equal ones keep the order of arrival.
        self._deadlines: list[tuple[float, int, bytes]] = []
        self._arrivals = count()
        self._audited_groups: set[str] = set()
        self._unjoined: Counter[int] = Counter()
        self._unjoined_earlier: Counter[int] = Counter()

    def add(self, entry: Entry, now: float, age: float = 0.0) -> None:
        """`age` is how long the event took to get here."""
        group = _api_group(entry)
        # The built-in groups without a dot, such as apps, are never aggregated.
        if not entry.is_request or not (entry.event_id or "." in group):
            self._ready.append(entry)
            return
        key = join_key(entry)
        held = self._held.get(key) or self._held.setdefault(key, _LookAlikes(since=now))
        due = held.due
        if entry.event_id:
            if len(self._audited_groups) < _MOST_GROUPS:
                self._audited_groups.add(group)
            # Each stage of a request gets a wait of its own, but a stream of look-alikes must end.
            held.latest_due = held.latest_due or now + _LONGEST_WAIT_SECONDS
            waited = now - held.since if held.is_only_partner_of(entry) else 0.0
            due = min(now + _rest_of_wait(waited), held.latest_due)
        elif held.latest_due is None and self._needs_sidecar(entry, group):
            due = held.since + WAIT_FOR_DELAYED_SIDECAR_SECONDS
        elif not due:
            due = now + _rest_of_wait(age)
        held.entries.append(entry)
        self._held_bytes += _memory_of(entry)
        if due != held.due:
            held.due = due
            heapq.heappush(self._deadlines, (due, next(self._arrivals), key))

    def release(self, now: float) -> tuple[list[Entry], list[bytes]]:
        """The events that have waited long enough, and the lines that stand for them."""
        entries, self._ready = self._ready, []
        outcomes = [(entry, entry.line) for entry in entries]
        _RESULTS["alone",] += len(entries)
        while self._deadlines and (self._deadlines[0][0] <= now or self._held_bytes > MAX_HELD_BYTES):
            due, _, key = heapq.heappop(self._deadlines)
            if key in self._held and self._held[key].due == due:
                look_alikes = self._held.pop(key).entries
                self._held_bytes -= sum(map(_memory_of, look_alikes))
                entries += look_alikes
                outcomes += self._decide(key, look_alikes)
        outcomes.sort(key=lambda outcome: outcome[0].time)
        return entries, [line for _, line in outcomes]

    def _needs_sidecar(self, entry: Entry, group: str) -> bool:
        carried_out = entry.verb in WRITE_VERBS and entry.stage in FINAL_STAGES and not entry.failed
        return carried_out and group in self._audited_groups

    def _decide(self, key: bytes, look_alikes: list[Entry]) -> Iterator[tuple[Entry, bytes]]:
        pairs: Iterable[tuple[Entry, Entry | Unmatched]] = [(look_alikes[0], Unmatched.NO_PARTNER)]
        if len(look_alikes) > 1:
            pairs = pair_entries(look_alikes, _CLOCK_SKEW_SECONDS)
        for entry, partner in pairs:
            if isinstance(partner, Entry):
                _RESULTS["joined",] += 1
                yield entry, merged(partner.line, entry.line)
            elif partner is Unmatched.AMBIGUOUS:
                _RESULTS["ambiguous",] += 1
                yield entry, marked_ambiguous(entry.line)
            elif self._is_late_partner(key, entry):
                _RESULTS["late",] += 1
            else:
                _RESULTS["alone",] += 1
                yield entry, entry.line

    def _is_late_partner(self, key: bytes, entry: Entry) -> bool:
        """Notes each sidecar's event that goes alone, so that kube-apiserver's does not repeat it later."""
        request = hash((key, entry.acting_user.username, entry.stage, entry.code))
        if entry.event_id:
            if len(self._unjoined) >= _REMEMBERED_UNJOINED:
                self._unjoined_earlier, self._unjoined = self._unjoined, Counter()
            self._unjoined[request] += 1
            return False
        for unjoined in (self._unjoined, self._unjoined_earlier):
            if unjoined[request]:
                unjoined[request] -= 1
                return True
        return False


def _memory_of(entry: Entry) -> int:
    return len(entry.line) + _BYTES_PER_VALUE * entry.line.count(b",")


def _rest_of_wait(waited: float) -> float:
    return min(max(WAIT_SECONDS - waited, SHORTEST_WAIT_SECONDS), WAIT_SECONDS)


def _api_group(entry: Entry) -> str:
    return entry.path.split("/", 3)[2] if entry.request_uri.startswith("/apis/") else ""
