"""Events in order of time, whatever the order of the input."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from sidecar.history.sorting import ExternalSorter, Row
from sidecar.trail.console import Console, clock
from sidecar.trail.decoding import decode_event
from sidecar.trail.entry import STAGE_ORDER, Entry

# Concurrent requests are often logged a little out of order.
_HARMLESS_SECONDS: Final = 1.0
_MOST_WARNINGS: Final = 10
_VERB_ORDER: Final = {"create": 0, "delete": 2, "deletecollection": 2}


def row_of(entry: Entry, short: Any, long: str | bytes) -> Row:
    """Two values behind a sort key. Even at the same time, the order does not depend on the input's."""
    rank = 3 * STAGE_ORDER[entry.stage] + _VERB_ORDER.get(entry.verb, 1)
    return entry.time.timestamp(), rank, entry.audit_id, short, long


def sorted_entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    sorter = ExternalSorter()
    for entry in entries:
        sorter.add(row_of(entry, "", entry.line))
    return entries_in(sorter.drain_blocks())


def entries_in(blocks: Iterable[list[Row]]) -> Iterator[Entry]:
    """The events of rows that end in an event's line."""
    return (decode_event(row[-1]) for block in blocks for row in block)


class Chronology:
    """Holds rows back to sort them. Once the input proves live, it passes them on as they come."""

    def __init__(self, pass_on: Callable[[Iterable[list[Row]]], None], console: Console) -> None:
        self._pass_on = pass_on
        self._console = console
        self._sorter = ExternalSorter()
        self._last_time = float("-inf")
        self._warnings = 0
        self.add: Callable[[Row], None] = self._sorter.add

    def go_live(self) -> None:
        self.add = self._add_live
        self._pass_on(self._noting_time(self._sorter.drain_blocks()))

    def finish(self) -> None:
        self._pass_on(self._sorter.drain_blocks())

    def _noting_time(self, blocks: Iterable[list[Row]]) -> Iterator[list[Row]]:
        for block in blocks:
            self._last_time = block[-1][0]
            yield block

    def _add_live(self, row: Row) -> None:
        if row[0] < self._last_time - _HARMLESS_SECONDS and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            self._console.tell(
                f"time goes backward, from {clock(self._last_time)} to {clock(row[0])}. Live input is not"
                " sorted, so a diff may include another user's write; save it to a file to have it sorted"
                + (". This will not be said again" if self._warnings == _MOST_WARNINGS else "")
            )
        self._last_time = row[0]
        self._pass_on([[row]])
