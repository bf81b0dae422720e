"""Joins kube-apiserver's log with the sidecar's, to say who really made each request.

The input may be in any order. Events wait on disk, while a short row for each is sorted twice: so that
look-alikes are neighbours and can be paired, and then in order of time to be written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Final

import msgspec

from sidecar.audit.annotations import JOIN
from sidecar.history.batches import in_batches
from sidecar.history.sorting import Row, Sorter
from sidecar.trail.console import Console, counted
from sidecar.trail.entry import AMBIGUOUS, Entry
from sidecar.trail.merging import marked_ambiguous, merged
from sidecar.trail.pairing import JoinRow, Unmatched, join_key, join_row, pair_rows
from sidecar.trail.scratch import ScratchFile

CLOCK_SKEW_SECONDS: Final = 5

_ROW_BYTES: Final = 250  # that a short row takes in memory

_PACKED: Final = itemgetter(2)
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
    lines, look_alikes, plan, total, planned = ScratchFile(), Sorter(), Sorter(), 0, 0
    for batch in in_batches(entries, lambda entry: len(entry.line)):
        look_alikes.add(_rows(batch, lines, counts))
        total += len(batch)
    rows = _with_progress(look_alikes.drain(), "matching", total, console)
    for steps in in_batches(_plan(rows, skew, counts), itemgetter(-1)):
        plan.add(steps)
        planned += len(steps)
    counts["repeats"] = total - planned - counts["pairs"]
    in_order = _with_progress(plan.drain(), "joining", planned, console)
    for _, _, _, start, length, partner_start, partner_length, is_ambiguous, _ in in_order:
        line = lines.read(start, length)
        if partner_length:
            yield merged(lines.read(partner_start, partner_length), line)
        else:
            yield marked_ambiguous(line) if is_ambiguous else line


def _rows(entries: list[Entry], lines: ScratchFile, counts: Counter[str]) -> list[Row]:
    rows: list[Row] = []
    start = lines.append(b"".join([entry.line for entry in entries]))
    for entry in entries:
        row = join_row(entry, start)
        start += len(entry.line)
        # The sidecar's own events pass through too, or its chain would have holes.
        if entry.is_request:
            counts["the sidecar" if row.at_sidecar else "kube-apiserver"] += 1
        packed = _pack(row)
        rows.append((hash(join_key(entry)), row.received, packed, _ROW_BYTES + len(packed)))
    return rows


def _plan(rows: Iterable[Row], skew: float, counts: Counter[str]) -> Iterator[Row]:
    """For each event to write: its place in time, where it and its partner are, and whether several fit."""
    for _, look_alikes in groupby(rows, itemgetter(0)):
        for row, partner in pair_rows(map(_unpack, map(_PACKED, look_alikes)), skew):
            if isinstance(partner, JoinRow):
                counts["pairs"] += 1
                other = partner.number, -partner.shortness, False
            else:
                other = 0, 0, partner is Unmatched.AMBIGUOUS
                counts["lone sidecar" if row.at_sidecar else "lone front"] += 1
                counts["ambiguous"] += partner is Unmatched.AMBIGUOUS
            yield row.time, row.stage, row.identity, row.number, -row.shortness, *other, _ROW_BYTES


def _with_progress(batches: Iterable[list[Row]], doing: str, total: int, console: Console) -> Iterator[Row]:
    done = 0
    for rows in batches:
        console.progress(doing, done := done + len(rows), total)
        yield from rows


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
