"""The events from which a question is answered. Nothing else in this package reads the logs."""

from collections.abc import Callable, Iterable

from sidecar.history.chronology import Chronology
from sidecar.trail.console import Console
from sidecar.trail.entry import Entry
from sidecar.trail.reader import Logs
from sidecar.trail.scratch import scratch_database


class Source:
    def __init__(self, logs: Logs, console: Console) -> None:
        self._logs = logs
        self._console = console

    def replay(
        self,
        is_wanted: Callable[[Entry], object],
        take: Callable[[Iterable[Entry]], None],
        follow: bool = False,
    ) -> None:
        """Gives `take` the wanted events in order of time. With `follow`, also those of a live tail."""
        with scratch_database() as database:
            chronology = Chronology(take, database, self._console)
            entries = self._logs.following(chronology.release) if follow else self._logs.one_after_another()
            for entry in filter(is_wanted, entries):
                chronology.add(entry)
            chronology.release()
