"""The events that pass the filters, each with its diff if that is asked for: the answer of `show`."""

import sqlite3
from collections.abc import Iterable, Iterator

from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.objects.diffs import Diff, Outcome, diff_of
from sidecar.history.objects.history import History, changes_objects
from sidecar.history.objects.states import StateStore
from sidecar.history.objects.write_order import WriteOrder
from sidecar.history.selection import Filters, Selection
from sidecar.history.source import Source
from sidecar.history.views.view import View
from sidecar.trail.console import counted
from sidecar.trail.entry import Entry


class Listing:
    def __init__(
        self, source: Source, filters: Filters, with_diffs: bool, view: View, database: sqlite3.Connection
    ) -> None:
        self._source = source
        self._filters = filters
        self._selection = Selection(filters)
        self._history = History(StateStore(database)) if with_diffs else None
        self._view = view
        self._shown = 0
        self._unchecked = 0  # writes that `--changed` left out because their effect is unknown

    def show(self) -> None:
        if self._history:
            self._source.replay(self._may_affect_diffs, self._show_diffs, follow=True)
        else:
            self._source.replay(self._selection.passes, self._show_events, follow=True)
        self._view.finish()

    def remarks(self) -> Iterator[str]:
        if not self._shown:
            yield "no events to show"
        if self._unchecked:
            yield f"--changed cannot tell for {counted(self._unchecked, 'write')} with no result in the log"

    def _show_events(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._show(entry, None)

    def _may_affect_diffs(self, entry: Entry) -> bool:
        """A write that is not shown, being too early or somebody else's, still changes its object's state."""
        is_wanted = entry.verb in WRITE_VERBS or (not self._filters.writes and entry.is_request)
        return is_wanted and self._selection.may_affect_selected(entry)

    def _show_diffs(self, entries: Iterable[Entry]) -> None:
        assert self._history
        for entry in WriteOrder().reordered(entries):
            transition = self._history.record_write(entry) if changes_objects(entry) else None
            if self._selection.passes(entry):
                diff = diff_of(entry, transition) if transition else None
                if self._selection.has_changed_field(diff):
                    self._show(entry, diff)
                elif diff and diff.outcome is Outcome.UNKNOWN:
                    self._unchecked += 1

    def _show(self, entry: Entry, diff: Diff | None) -> None:
        if not self._selection.is_unrelated_collection(entry):
            self._shown += 1
            self._view.write(entry, diff)
