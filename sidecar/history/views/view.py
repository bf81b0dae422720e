"""What every form of output does, and the plainest of them."""

from typing import Protocol

from sidecar.history.objects.diffs import Diff
from sidecar.trail.console import Console
from sidecar.trail.entry import Entry, encode_members, members_of


class View(Protocol):
    def write(self, entry: Entry, diff: Diff | None) -> None: ...

    def finish(self) -> None:
        """Is called after the last event."""
        return


class JsonLines(View):
    def __init__(self, console: Console) -> None:
        self._console = console

    def write(self, entry: Entry, diff: Diff | None) -> None:
        self._console.print_json(
            encode_members({**members_of(entry.line), "diff": diff}) if diff else entry.line
        )
