"""The events from which a question is answered."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from itertools import chain
from math import isfinite
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

from sidecar.history.chronology import Chronology
from sidecar.history.gaps import GapFinder, Gaps
from sidecar.history.joining import CLOCK_SKEW_SECONDS, joined_lines
from sidecar.trail.blocks import read_indexes
from sidecar.trail.bodies import object_name
from sidecar.trail.console import Console
from sidecar.trail.decoding import decode_stored
from sidecar.trail.entry import Entry
from sidecar.trail.index import Query
from sidecar.trail.reader import Logs, reading
from sidecar.trail.scratch import scratch_database
from sidecar.trail.snapshot import DIGESTS
from sidecar.trail.verdict import Gap, GapKind

# How far apart two events can be that bear on each other: both records of a request, or concurrent writes.
MARGIN: Final = timedelta(minutes=2)


class Source:
    """Joins kube-apiserver's events in if a collector has them, and reveals what an escrow key opens."""

    def __init__(
        self, logs: Logs, console: Console, escrow_key: Path | None = None, gaps: Gaps | None = None
    ) -> None:
        """`gaps` are for logs in which they cannot be found again."""
        self._known_gaps = gaps
        self._logs = logs
        self._console = console
        self._gap_finder = GapFinder(reads_stores=bool(logs.stores))
        self._reveal: Callable[[Entry], Entry] | None = None
        if escrow_key:
            from sidecar.history.revealing import Revealer  # cryptography is slow to import

            self._reveal = Revealer(escrow_key, console.tell).reveal

    def replay(
        self,
        queries: Sequence[Query],
        is_wanted: Callable[[Entry], bool],
        take: Callable[[Iterable[Any]], None],
        keep: Callable[[Entry], str | bytes] = attrgetter("line"),
        follow: bool = False,
    ) -> None:
        """Gives `take` what `keep` makes of the wanted events, in order of time.

        With `follow`, that goes on for a live tail. Each wanted event must match one of the queries. Only if
        `is_indexed` may there be several.
        """
        with scratch_database() as database:
            chronology = Chronology(keep, take, self._console, database)
            if self._logs.kube_apiserver_store:
                entries = self._joined(queries)
            else:
                entries = self.read(queries, chronology.release if follow else None)
            wanted = filter(is_wanted, entries)
            chronology.add_all(map(self._reveal, wanted) if self._reveal else wanted)

    @property
    def is_indexed(self) -> bool:
        """Whether a narrow query is cheap, and the logs can be read more than once."""
        return self._logs.has_only_stores

    def names_in(self, query: Query, is_wanted: Callable[[Entry], object]) -> set[str]:
        entries = self._logs.one_after_another(query)
        return {object_name(entry) for entry in entries if _matches(query, entry) and is_wanted(entry)} - {""}

    def gaps(self) -> Gaps:
        """As far as the logs have been read."""
        found = self._known_gaps or self._gap_finder.gaps()
        return Gaps([*found.all, *self._gaps_in_digests]) if self._gaps_in_digests else found

    @cached_property
    def _gaps_in_digests(self) -> list[Gap]:
        if self._known_gaps or not self._logs.stores:
            return []
        from sidecar.trail.verify_store import verify_store  # as slow to import

        gaps: list[Gap] = []
        for store in self._logs.stores:
            with reading(str(store)):
                if any(name.startswith(f"{DIGESTS}/") for name in store.sizes()):
                    gaps += verify_store(store, read_files=False).gaps
        return [gap for gap in gaps if gap.kind is not GapKind.UNPROVED]

    def span(self) -> tuple[float, float] | None:
        """The times of the first and the last event."""
        times = list(self._gap_finder.span() or ())
        for store in self._logs.stores:
            with reading(str(store)):
                for index in read_indexes(store, store.sizes()).values():
                    times += [time for block in index.blocks for time in (block.earliest, block.latest)]
        times = list(filter(isfinite, times))
        return (min(times), max(times)) if times else None

    def read(self, queries: Sequence[Query], on_live: Callable[[], None] | None = None) -> Iterator[Entry]:
        """As they are stored: not sorted, joined or revealed."""
        parts = [self._logs.one_after_another(query, on_live) for query in queries]
        return self._gap_finder.watching(chain.from_iterable(parts))

    def _joined(self, queries: Sequence[Query]) -> Iterator[Entry]:
        queries = [
            replace(each, since=each.since and each.since - MARGIN, until=each.until and each.until + MARGIN)
            for each in queries
        ]
        for line in joined_lines(self._both_sides(queries), CLOCK_SKEW_SECONDS, Counter(), self._console):
            yield decode_stored(line)

    def _both_sides(self, queries: Sequence[Query]) -> Iterator[Entry]:
        creates = set()  # kube-apiserver does not learn the name of what these create
        for query in queries:
            for entry in self.read([query]):
                if _matches(query, entry):
                    if query.names and entry.verb == "create":
                        creates.add(entry.audit_id)
                    yield entry
        for query in [*queries, Query(audit_ids=frozenset(creates))] if creates else queries:
            yield from (entry for entry in self._logs.of_kube_apiserver(query) if _matches(query, entry))


def _matches(query: Query, entry: Entry) -> bool:
    """The reader may give more than was asked for, such as the whole of the open file."""
    if (query.since and entry.time < query.since) or (query.until and entry.time > query.until):
        return False
    if query.audit_ids:
        return entry.audit_id in query.audit_ids
    return not query.names or entry.verb == "deletecollection" or object_name(entry) in query.names
