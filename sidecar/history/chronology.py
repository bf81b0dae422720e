"""Events in order of time and each once, whatever the order of the input."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Final

from sidecar.support.clock import whole_seconds
from sidecar.trail.console import Console
from sidecar.trail.decoding import decode_stored
from sidecar.trail.entry import STAGE_ORDER, Entry

# Concurrent requests are often logged a little out of order.
_HARMLESS_SECONDS: Final = 1.0
_MOST_WARNINGS: Final = 10
_REMEMBERED_EVENTS: Final = 5000
_VERB_ORDER: Final = {"create": 0, "delete": 2, "deletecollection": 2}

# Of two deliveries of an event the longer comes first, since the other may have been truncated.
_ORDER: Final = "time, rank, audit_id, length(line) DESC"


class Chronology:
    """Holds events back to sort them. Once the input proves live, it passes them on as they come."""

    def __init__(
        self, pass_on: Callable[[Iterable[Entry]], None], database: sqlite3.Connection, console: Console
    ) -> None:
        database.execute("CREATE TABLE unsorted (time, rank, audit_id, line)")
        self._pass_on = pass_on
        self._cursor = database.cursor()
        self._console = console
        self._is_live = False
        self._last_time = float("-inf")
        self._warnings = 0
        self._recent: set[int] = set()
        self._earlier: set[int] = set()

    def add(self, entry: Entry) -> None:
        time = entry.time.timestamp()
        if self._is_live:
            self._check_order(time)
            self._pass_on(self._without_repeats([entry]))
        else:
            rank = 3 * STAGE_ORDER[entry.stage] + _VERB_ORDER.get(entry.verb, 1)
            row = time, rank, entry.audit_id, entry.line
            self._cursor.execute("INSERT INTO unsorted VALUES (?, ?, ?, ?)", row)

    def release(self) -> None:
        """Passes on all that is held. Is called at the end of the input, or when that proves live."""
        if self._is_live:
            return
        self._is_live = True
        execute = self._cursor.execute
        execute(f"CREATE INDEX in_order ON unsorted ({_ORDER})")
        [self._last_time] = execute("SELECT ifnull(max(time), 0) FROM unsorted").fetchone()
        rows = execute(f"SELECT line FROM unsorted INDEXED BY in_order ORDER BY {_ORDER}")
        self._pass_on(self._without_repeats(map(decode_stored, map(itemgetter(0), rows))))

    def _without_repeats(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """A webhook may deliver an event twice. kube-apiserver's have no id, so their text stands for one."""
        for entry in entries:
            identity = hash((entry.stage_timestamp, entry.stage, entry.event_id or entry.line))
            if identity not in self._recent and identity not in self._earlier:
                if len(self._recent) == _REMEMBERED_EVENTS:
                    self._earlier, self._recent = self._recent, set()
                self._recent.add(identity)
                yield entry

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
