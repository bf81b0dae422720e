"""Counts of events by user, verb and resource."""

from typing import Final

from sidecar.history.chronology import row_of
from sidecar.history.objects.diffs import Diff
from sidecar.history.sorting import Row
from sidecar.history.tally import VolumeTally, tally_key
from sidecar.history.views.spreadsheet import csv_line
from sidecar.history.views.view import View
from sidecar.support.tables import table_lines
from sidecar.trail.console import Console, Style, counted
from sidecar.trail.entry import Entry, encode_members

_DIMENSIONS: Final = ("user", "verb", "resource")


class Summary(View):
    def __init__(self, console: Console, tally: VolumeTally, output: str) -> None:
        super().__init__(console)
        self._tally = tally
        self._output = output

    def render(self, entry: Entry, diff: Diff | None) -> Row:
        return row_of(entry, list(tally_key(entry)), "")

    def write(self, rows: list[Row]) -> None:
        for *_, key, _ in rows:
            self._tally.add(tuple(key), size=0)

    def finish(self) -> None:
        console, total = self._console, self._tally.total().events
        counts = {
            by: {key[by]: volume.events for key, volume in self._tally.largest(by, by="events", limit=0)}
            for by in _DIMENSIONS
        }
        if self._output == "json":
            console.print_json(encode_members({"events": total, "by": counts}))
        elif self._output == "csv":
            console.print("by,name,events")
            for by, shares in counts.items():
                for name, count in shares.items():
                    console.print(csv_line((by, name, str(count))))
        elif total:
            console.print(console.paint(counted(total, "event"), Style.BOLD))
            for by, shares in counts.items():
                rows = [(f"{count:,}", name or "(unknown)") for name, count in shares.items()]
                heading, *lines = table_lines([("EVENTS", by.upper()), *rows], right_aligned=1)
                console.print("\n".join(["", console.paint(heading, Style.DIM), *lines]))
