"""`audit-sidecar show`: who changed what."""

import argparse
import sqlite3
from collections.abc import Iterable

from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history import selection
from sidecar.history.chronology import Chronology, entries_in, row_of
from sidecar.history.objects.diffs import Diff, Outcome, diff_of
from sidecar.history.objects.history import History, changes_objects
from sidecar.history.objects.states import StateStore
from sidecar.history.objects.write_order import WriteOrder
from sidecar.history.selection import Selection
from sidecar.history.sorting import Row
from sidecar.history.tally import VolumeTally
from sidecar.history.views.spreadsheet import Spreadsheet
from sidecar.history.views.summary import Summary
from sidecar.history.views.timeline import Timeline
from sidecar.history.views.view import JsonLines, View
from sidecar.trail.console import Console, counted
from sidecar.trail.entry import Entry
from sidecar.trail.reader import LOG_HELP, Logs
from sidecar.trail.scratch import scratch_database


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="*", metavar="LOG", help=f"{LOG_HELP} (the default)")
    add("--diff", action="store_true", help="show writes, each as the change from the object's last state")
    add("--summary", action="store_true", help="count the events by user, verb and resource")
    add(
        "-o",
        "--output",
        choices=["text", "wide", "json", "csv"],
        default="text",
        help="wide adds address, pod and user agent; json prints the events themselves, one to a line",
    )
    selection.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    args.diff = args.diff or bool(args.changed)
    args.writes = args.writes or (args.diff and not args.verb)
    with Console() as console, scratch_database() as database:
        logs, view = Logs(args.logs, console), _view(args, console, database)
        printer = _Printer(view, Selection(args), console)
        if args.diff:
            printer.print_diffs(logs, History(StateStore(database)), with_reads=not args.writes)
        else:
            printer.print_events(logs)
        view.finish()
        if not printer.has_printed:
            console.tell("no events to show")
        if args.changed and printer.unchecked:
            console.tell(
                f"--changed cannot tell for {counted(printer.unchecked, 'write')} with no result in the log"
            )
    return logs.exit_status


def _view(args: argparse.Namespace, console: Console, database: sqlite3.Connection) -> View:
    if args.summary:
        return Summary(console, VolumeTally(database, "shown"), args.output)
    if args.output == "json":
        return JsonLines(console)
    if args.output == "csv":
        return Spreadsheet(console, with_diffs=args.diff)
    return Timeline(console, wide=args.output == "wide")


class _Printer:
    """Takes the selected events to a view, in order of time."""

    def __init__(self, view: View, chosen: Selection, console: Console) -> None:
        self.has_printed = False
        self.unchecked = 0  # writes that `--changed` left out because their effect is unknown
        self._view = view
        self._chosen = chosen
        self._console = console
        self._render = self._render_with_collection if chosen.is_by_name_alone else view.render

    def print_events(self, logs: Logs) -> None:
        chronology = Chronology(self._write, self._console)
        entries = logs.following(chronology.go_live)
        for test in self._chosen.tests:
            entries = filter(test, entries)
        for entry in entries:
            chronology.add(self._render(entry, None))
        chronology.finish()

    def _render_with_collection(self, entry: Entry, diff: Diff | None) -> Row:
        """The row with one more value, which `_write` checks and removes: see `unnamed_collection`."""
        *key, short, long = self._view.render(entry, diff)
        return *key, self._chosen.unnamed_collection(entry), short, long

    def _write(self, blocks: Iterable[list[Row]]) -> None:
        for rows in blocks:
            if self._chosen.is_by_name_alone:
                rows = [(*row[:-3], *row[-2:]) for row in rows if self._chosen.holds_named_object(row[-3])]
            if rows:
                self.has_printed = True
                self._view.write(rows)

    def print_diffs(self, logs: Logs, history: History, with_reads: bool) -> None:
        """A write that is not shown, being too early or somebody else's, still changes its object's state."""

        def replay(blocks: Iterable[list[Row]]) -> None:
            for entry in WriteOrder().reordered(entries_in(blocks)):
                self._write_diff(entry, history)

        chronology = Chronology(replay, self._console)
        for entry in logs.following(chronology.go_live):
            is_wanted = entry.verb in WRITE_VERBS or (with_reads and entry.is_request)
            if is_wanted and self._chosen.may_affect_selected(entry):
                chronology.add(row_of(entry, "", entry.line))
        chronology.finish()

    def _write_diff(self, entry: Entry, history: History) -> None:
        transition = history.record_write(entry) if changes_objects(entry) else None
        if not self._chosen.passes(entry):
            return
        diff = diff_of(entry, transition) if transition else None
        if self._chosen.has_changed_field(diff):
            self._write([[self._render(entry, diff)]])
        elif diff and diff.outcome is Outcome.UNKNOWN:
            self.unchecked += 1
