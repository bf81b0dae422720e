"""Events in order of time and each once, whatever the order of the input."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from sidecar.support.clock import whole_seconds
from sidecar.trail.console import Console
from sidecar.trail.entry import STAGE_ORDER, Entry
from sidecar.trail.scratch import SortedTable

# Concurrent requests are often logged a little out of order.
_HARMLESS_SECONDS: Final = 1.0
_MOST_WARNINGS: Final = 10
_REMEMBERED_EVENTS: Final = 5000
_VERB_ORDER: Final = {"create": 0, "delete": 2, "deletecollection": 2}


class Chronology:
    """Holds events back to sort them. Once the input proves live, it passes them on as they come.

    It holds and passes on only what `keep` makes of each, which is text or bytes.
    """

    def __init__(
        self,
        keep: Callable[[Entry], str | bytes],
        pass_on: Callable[[Iterable[Any]], None],
        console: Console,
        database: sqlite3.Connection,
    ) -> None:
        self._keep = keep
        self._pass_on = pass_on
        self._console = console
        # Of two deliveries the longer comes first, since the other may have been truncated.
        order = "time, rank, audit_id, size DESC"
        self._held = SortedTable(database, "events", "time, rank, audit_id, size, identity, kept", order)
        self._is_live = False
        self._last_time = float("-inf")
        self._warnings = 0
        self._recent: set[int] = set()
        self._earlier: set[int] = set()

    def add_all(self, entries: Iterable[Entry]) -> None:
        """Passes all on before it returns. `entries` may call `release` meanwhile."""
        for entry in entries:
            time, kept = entry.time.timestamp(), self._keep(entry)
            if self._is_live:
                self._check_order(time)
                self._pass_on(self._without_repeats([(entry.identity, kept)]))
            else:
                rank = 3 * STAGE_ORDER[entry.stage] + _VERB_ORDER.get(entry.verb, 1)
                self._held.add(time, rank, entry.audit_id, len(entry.line), entry.identity, kept)
                self._last_time = max(self._last_time, time)
        self.release()

    def release(self) -> None:
        """Passes on all that is held, because the input has ended or has proved live."""
        if not self._is_live:
            self._is_live = True
            self._pass_on(self._without_repeats(self._held.select("identity, kept")))

    def _without_repeats(self, rows: Iterable[Any]) -> Iterator[object]:
        """A webhook may deliver an event twice."""
        for identity, kept in rows:
            if len(self._recent) == _REMEMBERED_EVENTS:
                self._earlier, self._recent = self._recent, set()
            if identity not in self._recent and identity not in self._earlier:
                self._recent.add(identity)
                yield kept

    def _check_order(self, time: float) -> None:
        if time < self._last_time - _HARMLESS_SECONDS and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            self._console.tell(
                f"time goes backward, from {whole_seconds(self._last_time)} to {whole_seconds(time)}."
                " Live input is not sorted, so a diff may include another user's write;"
                " save it to a file to have it sorted"
                + (". This will not be said again" if self._warnings == _MOST_WARNINGS else "")
            )
        self._last_time = time
