"""Events as CSV in which no cell can be taken for a formula."""

import re
from collections.abc import Iterable
from typing import Any, Final

from msgspec import UNSET

from sidecar.audit.annotations import POD
from sidecar.history.chronology import row_of
from sidecar.history.objects.diffs import Diff
from sidecar.history.sorting import Row
from sidecar.history.views.change_text import as_json
from sidecar.history.views.timeline import remarks
from sidecar.history.views.view import View
from sidecar.support.diagnostics import printable
from sidecar.trail.bodies import object_name
from sidecar.trail.console import Console
from sidecar.trail.entry import Entry

_COLUMNS: Final = (
    "time,user,impersonatedUser,verb,code,resource,namespace,name,sourceIPs,userAgent,pod,auditID,notes"
)
_DIFF_COLUMNS: Final = ",outcome,path,before,after"
# In many locales a spreadsheet also starts a cell after a semicolon.
_BEFORE_FORMULA: Final = re.compile(r'(?:^|(?<=;))(?=[ "]*[=+@-])')


def csv_line(cells: Iterable[str]) -> str:
    """Every cell is quoted, and what would be a formula has an apostrophe before it."""
    return ",".join(f'"{_inert(cell)}"' for cell in cells)


def _inert(cell: str) -> str:
    cell = printable(cell)
    if ";" in cell or not cell[:1].isalnum():
        cell = _BEFORE_FORMULA.sub("'", cell)
    return cell.replace('"', '""')


class Spreadsheet(View):
    """One row for each event. With diffs, one for each change."""

    def __init__(self, console: Console, with_diffs: bool) -> None:
        super().__init__(console)
        self._with_diffs = with_diffs
        console.print(_COLUMNS + (_DIFF_COLUMNS if with_diffs else ""))

    def render(self, entry: Entry, diff: Diff | None) -> Row:
        start = csv_line(
            (
                entry.stage_timestamp,
                entry.user.username,
                entry.impersonated_user.username if entry.impersonated_user else "",
                entry.verb,
                str(entry.code or ""),
                entry.resource,
                entry.ref.namespace,
                object_name(entry),
                " ".join(entry.source_ips),
                entry.user_agent,
                entry.annotations.get(POD, ""),
                entry.audit_id,
                "; ".join(remarks(entry) + (diff.notes if diff else [])),
            )
        )
        if not self._with_diffs:
            return row_of(entry, "", start)
        changes = (
            [(each.path, _cell(each.before), _cell(each.after)) for each in diff.changes] if diff else []
        )
        outcome = diff.outcome if diff else ""
        lines = [f"{start},{csv_line((outcome, *cells))}" for cells in changes or [("", "", "")]]
        return row_of(entry, "", "\n".join(lines))

    def write(self, rows: list[Row]) -> None:
        self._console.print("\n".join([row[-1] for row in rows]))


def _cell(value: Any) -> str:
    return "" if value is UNSET else as_json(value)
