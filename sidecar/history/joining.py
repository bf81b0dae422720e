"""Joins kube-apiserver's log with the sidecar's, to say who really made each request.

The input may be in any order. Events are stored on disk, read back sorted so that look-alikes are neighbours
and can be paired, and read once more in order of time to be written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

import msgspec

from sidecar.audit.annotations import JOIN
from sidecar.trail.console import Console, counted
from sidecar.trail.entry import AMBIGUOUS, Entry
from sidecar.trail.merging import marked_ambiguous, merged
from sidecar.trail.pairing import JoinRow, Unmatched, join_key, join_row, pair_rows
from sidecar.trail.scratch import scratch_database

CLOCK_SKEW_SECONDS: Final = 5

_SCHEMA: Final = """
CREATE TABLE events (number INTEGER PRIMARY KEY, join_key, received, join_row, line);
CREATE TABLE plan (time, stage, identity, event, partner, ambiguous);
"""
_LOOK_ALIKES: Final = "SELECT join_key, join_row FROM events ORDER BY join_key, received"
_IN_ORDER: Final = """
SELECT events.line, partners.line, ambiguous
FROM plan INDEXED BY by_time CROSS JOIN events ON events.number = plan.event
LEFT JOIN events AS partners ON partners.number = plan.partner
ORDER BY time, stage, identity
"""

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
        database.executescript(_SCHEMA)
        total = database.executemany(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?)", _rows(entries, counts)
        ).rowcount
        rows = _with_progress(database.execute(_LOOK_ALIKES), "matching", total, console)
        planned = database.executemany(
            "INSERT INTO plan VALUES (?, ?, ?, ?, ?, ?)", _plan(rows, skew, counts)
        ).rowcount
        counts["repeats"] = total - planned - counts["pairs"]
        database.execute("CREATE INDEX by_time ON plan (time, stage, identity)")
        for line, partner, ambiguous in _with_progress(
            database.execute(_IN_ORDER), "joining", planned, console
        ):
            yield merged(partner, line) if partner else marked_ambiguous(line) if ambiguous else line


def _rows(entries: Iterable[Entry], counts: Counter[str]) -> Iterator[tuple[object, ...]]:
    for number, entry in enumerate(entries):
        row = join_row(entry, number)
        # The sidecar's own events pass through too, or its chain would have holes.
        if entry.is_request:
            counts["the sidecar" if row.at_sidecar else "kube-apiserver"] += 1
        yield number, hash(join_key(entry)), row.received, _pack(row), entry.line


def _plan(stored: Iterable[Any], skew: float, counts: Counter[str]) -> Iterator[tuple[object, ...]]:
    """For each event to write: its place in time, its number, its partner's, and whether several fit."""
    for _, look_alikes in groupby(stored, itemgetter(0)):
        for row, partner in pair_rows(map(_unpack, map(itemgetter(1), look_alikes)), skew):
            if isinstance(partner, Unmatched):
                counts["lone sidecar" if row.at_sidecar else "lone front"] += 1
                counts["ambiguous"] += partner is Unmatched.AMBIGUOUS
                yield row.time, row.stage, row.identity, row.number, None, partner is Unmatched.AMBIGUOUS
            else:
                counts["pairs"] += 1
                yield row.time, row.stage, row.identity, row.number, partner.number, False


def _with_progress(rows: Iterable[Any], doing: str, total: int, console: Console) -> Iterator[Any]:
    for done, row in enumerate(rows, start=1):
        if not done % 4096:
            console.progress(doing, done, total)
        yield row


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
