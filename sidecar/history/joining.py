"""Joins kube-apiserver's log with the sidecar's, to say who really made each request.

The input may be in any order. Events are stored on disk, read back sorted so that look-alikes are neighbours
and can be paired, and read once more in order of time to be written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

from sidecar.audit.annotations import JOIN
from sidecar.trail.console import Console, counted
from sidecar.trail.entry import AMBIGUOUS, Entry
from sidecar.trail.merging import marked_ambiguous, merged
from sidecar.trail.pairing import JoinRow, Unmatched, join_key, join_row, pair_rows
from sidecar.trail.scratch import scratch_database

CLOCK_SKEW_SECONDS: Final = 5

_COLUMNS: Final = ", ".join(JoinRow._fields).replace("number", "number INTEGER PRIMARY KEY")
_SCHEMA: Final = f"""
CREATE TABLE events (join_key, {_COLUMNS}, line);
CREATE TABLE plan (event INTEGER PRIMARY KEY, partner, ambiguous);
"""
_INSERT: Final = f"INSERT INTO events VALUES (?, {'?, ' * len(JoinRow._fields)}?)"
_LOOK_ALIKES: Final = f"""
SELECT join_key, {", ".join(JoinRow._fields)} FROM events
ORDER BY join_key, received, at_sidecar, stage, identity, shortness
"""
_IN_ORDER: Final = """
SELECT events.line, partners.line, ambiguous
FROM events INDEXED BY by_time CROSS JOIN plan ON plan.event = events.rowid
LEFT JOIN events AS partners ON partners.rowid = plan.partner
ORDER BY events.time, events.stage, events.identity
"""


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
        total = database.executemany(_INSERT, _rows(entries, counts)).rowcount
        rows = _with_progress(database.execute(_LOOK_ALIKES), "matching", total, console)
        planned = database.executemany(
            "INSERT INTO plan VALUES (?, ?, ?)", _plan(rows, skew, counts)
        ).rowcount
        counts["repeats"] = total - planned - counts["pairs"]
        database.execute("CREATE INDEX by_time ON events (time, stage, identity)")
        for line, partner, ambiguous in _with_progress(
            database.execute(_IN_ORDER), "joining", planned, console
        ):
            yield merged(partner, line) if partner else marked_ambiguous(line) if ambiguous else line


def _rows(entries: Iterable[Entry], counts: Counter[str]) -> Iterator[tuple[object, ...]]:
    for number, entry in enumerate(entries):
        # The sidecar's own events pass through too, or its chain would have holes.
        if entry.is_request:
            counts["the sidecar" if entry.event_id else "kube-apiserver"] += 1
        yield blake2b(join_key(entry), digest_size=16).digest(), *join_row(entry, number), entry.line


def _plan(rows: Iterable[Any], skew: float, counts: Counter[str]) -> Iterator[tuple[int, int | None, bool]]:
    """For each event to write: its number, its partner's, and whether it has none because several fit."""
    for _, look_alikes in groupby(rows, itemgetter(0)):
        for number, partner, at_sidecar in pair_rows((row[1:] for row in look_alikes), skew):
            if isinstance(partner, Unmatched):
                counts["lone sidecar" if at_sidecar else "lone front"] += 1
                counts["ambiguous"] += partner is Unmatched.AMBIGUOUS
                yield number, None, partner is Unmatched.AMBIGUOUS
            else:
                counts["pairs"] += 1
                yield number, partner, False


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
