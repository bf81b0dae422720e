"""What every form of output does."""

from abc import ABC, abstractmethod

from sidecar.history.chronology import row_of
from sidecar.history.objects.diffs import Diff
from sidecar.history.sorting import Row
from sidecar.trail.console import Console
from sidecar.trail.entry import Entry, encode_members, members_of


class View(ABC):
    """Renders events as they are read and writes them when they are sorted, so that each is decoded once."""

    def __init__(self, console: Console) -> None:
        self._console = console

    @abstractmethod
    def render(self, entry: Entry, diff: Diff | None) -> Row:
        """A row from `row_of`, which can wait on disk until `write` is given it."""

    @abstractmethod
    def write(self, rows: list[Row]) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """Is called after the last event."""


class JsonLines(View):
    def render(self, entry: Entry, diff: Diff | None) -> Row:
        line = encode_members({**members_of(entry.line), "diff": diff}) if diff else entry.line
        return row_of(entry, "", line)

    def write(self, rows: list[Row]) -> None:
        self._console.print_json(b"".join([row[-1] for row in rows]))
