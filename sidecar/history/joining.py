"""Joins kube-apiserver's log with the sidecar's, to say who really made each request.

The input may be in any order. Events wait in a database, where a short row for each is sorted twice: so that
look-alikes are neighbours and can be paired, and then in order of time to be written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Final

import msgspec

from sidecar.audit.annotations import JOIN
from sidecar.trail.console import Console, counted
from sidecar.trail.entry import AMBIGUOUS, Entry
from sidecar.trail.merging import marked_ambiguous, merged
from sidecar.trail.model import JoinRow
from sidecar.trail.pairing import Unmatched, join_key, join_row, pair_rows
from sidecar.trail.scratch import SortedTable, scratch_database

CLOCK_SKEW_SECONDS: Final = 5

_LINE_OF: Final = "(SELECT line FROM events WHERE rowid = {})"

_PACKED: Final = itemgetter(1)
_pack: Final = msgspec.msgpack.Encoder().encode
_unpack: Final = msgspec.msgpack.Decoder(JoinRow).decode


def join(entries: Iterable[Entry], skew: float, console: Console) -> None:
    """Prints the joined events, and says what became of the input."""
    counts: Counter[str] = Counter()
    for line in joined_lines(entries, skew, counts, console):
        console.print_json(line)
    for remark in _summary(counts):
        console.tell(remark)


def joined_lines(
    entries: Iterable[Entry], skew: float, counts: Counter[str], console: Console
) -> Iterator[bytes]:
    """In order of time. Adds to `counts`."""
    with scratch_database() as database:
        events = SortedTable(database, "events", "key, received, packed, line", order="key, received, packed")
        for number, entry in enumerate(entries, start=1):  # as SQLite numbers its rows
            row = join_row(entry, number)
            # The sidecar's own events pass through too, or its chain would have holes.
            if entry.is_request:
                counts["the sidecar" if row.at_sidecar else "kube-apiserver"] += 1
            events.add(hash(join_key(entry)), row.received, _pack(row), entry.line)

        order = "time, stage, identity, own"
        plan = SortedTable(database, "plan", f"{order}, partner, is_ambiguous", order)
        for _, look_alikes in groupby(events.select("key, packed"), itemgetter(0)):
            _pair(map(_unpack, map(_PACKED, look_alikes)), skew, plan, counts)
            console.progress("matching", plan.count + counts["pairs"], events.count)
        counts["repeats"] = events.count - plan.count - counts["pairs"]

        steps = plan.select(f"{_LINE_OF.format('own')}, {_LINE_OF.format('partner')}, is_ambiguous")
        for done, (line, partner, is_ambiguous) in enumerate(steps):
            console.progress("joining", done + 1, plan.count)
            yield merged(partner, line) if partner else marked_ambiguous(line) if is_ambiguous else line


def _pair(look_alikes: Iterable[JoinRow], skew: float, plan: SortedTable, counts: Counter[str]) -> None:
    """Plans each event to write: its place in time, its number and its partner's, and whether several fit."""
    for row, partner in pair_rows(look_alikes, skew):
        if isinstance(partner, JoinRow):
            plan.add(row.time, row.stage, row.identity, row.number, partner.number, 0)
            counts["pairs"] += 1
        else:
            is_ambiguous = int(partner is Unmatched.AMBIGUOUS)
            plan.add(row.time, row.stage, row.identity, row.number, 0, is_ambiguous)
            counts["lone sidecar" if row.at_sidecar else "lone front"] += 1
            counts["ambiguous"] += is_ambiguous


def _summary(counts: Counter[str]) -> Iterator[str]:
    yield (
        f"joined {counted(counts['pairs'], 'pair')}; passed on {counts['lone front']:,} of kube-apiserver's"
        f" events and {counts['lone sidecar']:,} of the sidecar's;"
        f" dropped {counted(counts['repeats'], 'repeat')}"
    )
    if counts["ambiguous"]:
        yield (
            f"left {counted(counts['ambiguous'], 'event')} unjoined, as several requests share their auditID,"
            f" path, user and time; they are annotated {JOIN}={AMBIGUOUS}"
        )
    elif missing := [server for server in ("kube-apiserver", "the sidecar") if not counts[server]]:
        yield f"nothing to join: the input has no request logged by {' or by '.join(missing)}"
    elif not counts["pairs"]:
        yield (
            "the logs share no request: check that they cover the same time, that kube-apiserver's policy"
            " records this API, and --max-clock-skew"
        )
