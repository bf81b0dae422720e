"""Events in order of time and each once, whatever the order of the input."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Final, Generic, TypeVar

from sidecar.history.batches import BATCH_BYTES
from sidecar.history.sorting import Row, Sorter
from sidecar.support.clock import whole_seconds
from sidecar.trail.console import Console
from sidecar.trail.decoding import decode_stored
from sidecar.trail.entry import STAGE_ORDER, Entry

T = TypeVar("T")

# Concurrent requests are often logged a little out of order.
_HARMLESS_SECONDS: Final = 1.0
_MOST_WARNINGS: Final = 10
_REMEMBERED_EVENTS: Final = 5000
_VERB_ORDER: Final = {"create": 0, "delete": 2, "deletecollection": 2}


def lines_of(entries: list[Entry]) -> list[bytes]:
    """What to keep of events that are needed whole. `entries_from` gives them back."""
    return [entry.line for entry in entries]


def entries_from(batches: Iterable[list[bytes]]) -> Iterator[list[Entry]]:
    return (list(map(decode_stored, lines)) for lines in batches)


class Chronology(Generic[T]):
    """Holds events back to sort them. Once the input proves live, it passes them on as they come.

    It holds and passes on only what `keep` makes of each. That may go to disk, and a tuple comes back a list.
    """

    def __init__(
        self,
        keep: Callable[[list[Entry]], list[T]],
        pass_on: Callable[[Iterable[list[T]]], None],
        console: Console,
    ) -> None:
        self._keep = keep
        self._pass_on = pass_on
        self._console = console
        self._sorter = Sorter()
        self._batch: list[Entry] = []
        self._numbers = count()
        self._is_live = False
        self._last_time = float("-inf")
        self._warnings = 0
        self._recent: set[int] = set()
        self._earlier: set[int] = set()

    def add_all(self, entries: Iterable[Entry]) -> None:
        """Passes all on before it returns. `entries` may call `release` meanwhile."""
        size = 0
        for entry in entries:
            self._batch.append(entry)
            size += len(entry.line)
            if self._is_live:
                self._check_order(entry.time.timestamp())
                self._pass_on([self._without_repeats(self._take_rows())])
            elif size > BATCH_BYTES:
                self._sorter.add(self._take_rows())
                size = 0
        self.release()

    def release(self) -> None:
        """Passes on all that is held, because the input has ended or has proved live."""
        if not self._is_live:
            self._is_live = True
            self._sorter.add(self._take_rows())
            self._pass_on(map(self._without_repeats, self._sorter.drain()))

    def _take_rows(self) -> list[Row]:
        batch, self._batch = self._batch, []
        return [
            (
                entry.time.timestamp(),
                3 * STAGE_ORDER[entry.stage] + _VERB_ORDER.get(entry.verb, 1),
                entry.audit_id,
                # Of two deliveries the longer comes first, since the other may have been truncated.
                -(size := len(entry.line)),
                number,
                entry.identity,
                kept,
                size,
            )
            for entry, kept, number in zip(batch, self._keep(batch), self._numbers, strict=False)
        ]

    def _without_repeats(self, rows: list[Row]) -> list[T]:
        """A webhook may deliver an event twice."""
        if len(self._recent) >= _REMEMBERED_EVENTS:
            self._earlier, self._recent = self._recent, set()
        self._last_time = rows[-1][0]
        recent, earlier, new = self._recent, self._earlier, []
        for _, _, _, _, _, identity, kept, _ in rows:
            if identity not in recent and identity not in earlier:
                recent.add(identity)
                new.append(kept)
        return new

    def _check_order(self, time: float) -> None:
        if time < self._last_time - _HARMLESS_SECONDS and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            self._console.tell(
                f"time goes backward, from {whole_seconds(self._last_time)} to {whole_seconds(time)}."
                " Live input is not sorted, so a diff may include another user's write;"
                " save it to a file to have it sorted"
                + (". This will not be said again" if self._warnings == _MOST_WARNINGS else "")
            )
