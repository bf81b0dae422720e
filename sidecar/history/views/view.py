"""What every form of output does, and the plainest of them."""

from typing import Protocol, TypeVar

from sidecar.history.objects.diffs import Diff
from sidecar.trail.console import Console
from sidecar.trail.entry import Entry, encode_members, members_of

T = TypeVar("T")


class View(Protocol[T]):
    """Events are rendered as they are read and written once they are sorted, so none is decoded twice."""

    def render(self, entry: Entry, diff: Diff | None) -> T:
        """Without a diff, the result must be something that a Chronology can keep."""

    def write(self, rendered: list[T]) -> None: ...

    def finish(self) -> None:
        """Is called after the last event."""
        return


class JsonLines(View[bytes]):
    def __init__(self, console: Console) -> None:
        self._console = console

    def render(self, entry: Entry, diff: Diff | None) -> bytes:
        return encode_members({**members_of(entry.line), "diff": diff}) if diff else entry.line

    def write(self, rendered: list[bytes]) -> None:
        for line in rendered:
            self._console.print_json(line)
