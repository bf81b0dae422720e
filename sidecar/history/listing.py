"""The events that pass the filters, each with its diff if that is asked for: the answer of `show`."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Final

from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.objects.diffs import Diff, diff_of, diff_of_request
from sidecar.history.objects.history import History
from sidecar.history.objects.states import StateStore
from sidecar.history.objects.writes import Write, in_stored_order
from sidecar.history.selection import Filters, Selection
from sidecar.history.source import MARGIN, Source
from sidecar.history.views.view import View
from sidecar.trail.console import counted
from sidecar.trail.entry import Entry
from sidecar.trail.index import Query

_MOST_NAMES: Final = 2000  # beyond this, looking each up saves little over reading everything


class Listing:
    def __init__(
        self, source: Source, filters: Filters, with_diffs: bool, view: View, database: sqlite3.Connection
    ) -> None:
        self._source = source
        self._filters = filters
        self._selection = Selection(filters)
        self._with_diffs = with_diffs
        self._history = History(StateStore(database))
        self._view = view
        self.has_shown = False
        self._unchecked = 0  # writes that `--changed` left out because their effect is unknown
        self._unfinished: dict[tuple[str, str], Entry] = {}  # the starts of writes through a proxy

    def show(self) -> None:
        if self._with_diffs:
            self._source.replay(self._diff_queries(), self._may_affect_diffs, self._show_diffs, follow=True)
        else:
            self._source.replay(
                [self._filters.query()], self._selection.passes, self._show_events, follow=True
            )
        for entry in self._unfinished.values():
            self._view.write(entry, None)
        self._view.finish()

    def remarks(self) -> Iterator[str]:
        if self._unchecked:
            yield f"--changed cannot tell for {counted(self._unchecked, 'write')}; see them with --diff"
        yield from self._selection.remarks()
        yield from self._source.gaps().remarks(self._filters.since, self._filters.until)

    def _show_events(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._show(entry, None)

    def _diff_queries(self) -> list[Query]:
        """A diff needs its object's earlier writes, whenever they were."""
        filters, query = self._filters, self._filters.query()
        if filters.name:
            return [Query(names=filters.exact_names)]
        until = query.until and query.until + MARGIN
        if self._source.is_indexed and (query.since or query.audit_ids):
            names = self._source.names_in(query, self._may_affect_diffs)
            if len(names) <= _MOST_NAMES:
                return [query, Query(names=names, until=until)] if names else [query]
        return [Query(until=until)]

    def _may_affect_diffs(self, entry: Entry) -> bool:
        """A write that is not shown, being too early or somebody else's, still changes its object's state."""
        is_wanted = entry.verb in WRITE_VERBS or (not self._filters.writes and entry.is_request)
        return is_wanted and self._selection.may_affect_selected(entry)

    def _show_diffs(self, entries: Iterable[Entry]) -> None:
        selection, gaps = self._selection, self._source.gaps()
        for each in in_stored_order(entries):
            if isinstance(each, Write):
                entry, transition = each.entry, self._history.record_write(each)
                if not selection.passes(entry):
                    continue
                diff: Diff | None = diff_of(each, transition, gaps)
            elif selection.passes(entry := each):
                is_proxied = entry.ref.subresource == "proxy" and entry.request_object
                diff = diff_of_request(entry) if is_proxied else None
            else:
                continue
            if selection.has_changed_field(diff):
                self._show(entry, diff)
            elif diff and selection.may_have_changed_field(diff):
                self._unchecked += 1

    def _show(self, entry: Entry, diff: Diff | None) -> None:
        if entry.verb == "deletecollection" and self._selection.is_unrelated_collection(entry):
            return
        self.has_shown = True
        if entry.verb in WRITE_VERBS and entry.ref.subresource == "proxy" and not self._filters.all_stages:
            # Its start is shown only if no end follows. A tunnel's is shown at once, like that of an exec.
            request = entry.audit_id, entry.request_received_timestamp
            if entry.stage in FINAL_STAGES:
                self._unfinished.pop(request, None)
            elif entry.stage is Stage.RESPONSE_STARTED and entry.code != 101:
                self._unfinished[request] = entry
                return
        self._view.write(entry, diff)
