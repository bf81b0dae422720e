"""Events as JSON, as CSV in which no cell can be taken for a formula, and as counts."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Final

import msgspec
from msgspec import UNSET

from sidecar.audit.annotations import POD
from sidecar.history.listing import View
from sidecar.history.objects.model import Diff
from sidecar.history.views.change_text import as_json
from sidecar.history.views.timeline import remarks
from sidecar.support.diagnostics import printable
from sidecar.trail.bodies import object_name
from sidecar.trail.console import Console, Style, counted
from sidecar.trail.entry import LONGEST_RESOURCE, Entry, encode_members, members_of

_COLUMNS: Final = (
    "time,user,impersonatedUser,verb,code,resource,namespace,name,sourceIPs,userAgent,pod,auditID,notes"
)
_DIFF_COLUMNS: Final = ",outcome,path,before,after"
# In many locales a spreadsheet also starts a cell after a semicolon.
_BEFORE_FORMULA: Final = re.compile(r'(?:^|(?<=;))(?=[ "]*[=+@-])')


def _csv_line(cells: Iterable[str]) -> str:
    """Every cell is quoted, and what would be a formula has an apostrophe before it."""
    return ",".join(f'"{_inert(cell)}"' for cell in cells)


def _inert(cell: str) -> str:
    cell = printable(cell)
    if ";" in cell or not cell[:1].isalnum():
        cell = _BEFORE_FORMULA.sub("'", cell)
    return cell.replace('"', '""')


class JsonLines(View):
    def __init__(self, console: Console) -> None:
        self._console = console

    def render(self, entry: Entry, diff: Diff | None) -> str:
        return (encode_members({**members_of(entry.line), "diff": diff}) if diff else entry.line).decode()

    def write(self, rendered: str) -> None:
        self._console.print_json(rendered.encode())


class Spreadsheet(View):
    """One row for each event. With diffs, one for each change."""

    def __init__(self, console: Console, with_diffs: bool) -> None:
        self._console = console
        self._with_diffs = with_diffs
        console.print(_COLUMNS + (_DIFF_COLUMNS if with_diffs else ""))

    def render(self, entry: Entry, diff: Diff | None) -> str:
        start = _csv_line(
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
            return start
        rows: list[tuple[str, str, str, str]] = []
        if diff:
            by_outcome = (diff.outcome, diff.changes), ("unattributed", diff.unattributed or [])
            rows = [
                (outcome, each.path, _cell(each.before), _cell(each.after))
                for outcome, changes in by_outcome
                for each in changes
            ]
        rows = rows or [(diff.outcome if diff else "", "", "", "")]
        return "\n".join(f"{start},{_csv_line(cells)}" for cells in rows)

    def write(self, rendered: str) -> None:
        self._console.print(rendered)


def _cell(value: Any) -> str:
    return "" if value is UNSET else as_json(value)


class Summary(View):
    """Counts of events by user, verb and resource."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {"user": Counter(), "verb": Counter(), "resource": Counter()}

    def render(self, entry: Entry, diff: Diff | None) -> str:
        return as_json((entry.user.username, entry.verb, entry.resource[:LONGEST_RESOURCE]))

    def write(self, rendered: str) -> None:
        for shares, name in zip(self._counts.values(), msgspec.json.decode(rendered), strict=True):
            shares[name] += 1

    def print(self, output: str, console: Console) -> None:
        total = self._counts["user"].total()
        counts = {
            by: dict(sorted(shares.items(), key=lambda share: (-share[1], share[0])))
            for by, shares in self._counts.items()
        }
        if output == "json":
            console.print_json(encode_members({"events": total, "by": counts}))
        elif output == "csv":
            console.print("by,name,events")
            for by, shares in counts.items():
                for name, count in shares.items():
                    console.print(_csv_line((by, name, str(count))))
        elif total:
            console.print(console.paint(counted(total, "event"), Style.BOLD))
            for by, shares in counts.items():
                rows = [(f"{count:,}", name or "(unknown)") for name, count in shares.items()]
                console.print_table([(), ("EVENTS", by.upper()), *rows], numbers=1)
