"""The events that pass the filters, each with its diff if that is asked for: the answer of `show`."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, Final

from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.batches import in_batches
from sidecar.history.chronology import entries_from, lines_of
from sidecar.history.gaps import Gaps
from sidecar.history.objects.diffs import Diff, diff_of, diff_of_request
from sidecar.history.objects.history import History, Transition
from sidecar.history.objects.states import StateStore
from sidecar.history.objects.writes import Write, in_stored_order
from sidecar.history.selection import Filters, Selection
from sidecar.history.source import MARGIN, Source
from sidecar.history.views.view import View
from sidecar.trail.console import counted
from sidecar.trail.decoding import decode_stored
from sidecar.trail.entry import Entry
from sidecar.trail.index import Query

_MOST_NAMES: Final = 2000  # beyond this, looking each up saves little over reading everything

# What the view made of an event, and the event's line if later events decide whether it is shown.
_Rendered = tuple[Any, bytes | None]
_Recorded = tuple[Entry, Write | None, Transition | None]


class Listing:
    def __init__(
        self,
        source: Source,
        filters: Filters,
        with_diffs: bool,
        view: View[Any],
        database: sqlite3.Connection,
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
        replay = self._source.replay
        if self._with_diffs:
            replay(self._diff_queries(), self._may_affect_diffs, lines_of, self._show_diffs, follow=True)
        else:
            replay(
                [self._filters.query()], self._selection.passes, self._render_events, self._show, follow=True
            )
        for entry in self._unfinished.values():
            self._view.write([self._view.render(entry, None)])
        self._view.finish()

    def remarks(self) -> Iterator[str]:
        if self._unchecked:
            yield f"--changed cannot tell for {counted(self._unchecked, 'write')}; see them with --diff"
        yield from self._selection.remarks()
        yield from self._source.gaps().remarks(self._filters.since, self._filters.until)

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

    def _show_diffs(self, lines: Iterable[list[bytes]]) -> None:
        gaps = self._source.gaps()
        for batch in in_batches(self._recorded(entries_from(lines)), _size):
            self._show([self._render(self._diffs(batch, gaps))])

    def _recorded(self, entries: Iterable[list[Entry]]) -> Iterator[_Recorded]:
        """Takes every write into the history, and yields the events that pass the filters."""
        for each in in_stored_order(entries):
            if isinstance(each, Write):
                transition = self._history.record_write(each)
                if self._selection.passes(each.entry):
                    yield each.entry, each, transition
            elif self._selection.passes(each):
                yield each, None, None

    def _diffs(self, batch: list[_Recorded], gaps: Gaps) -> list[tuple[Entry, Diff | None]]:
        """Those that pass `--changed`."""
        selection, passed = self._selection, []
        for entry, write, transition in batch:
            if write and transition:
                diff: Diff | None = diff_of(write, transition, gaps)
            else:
                is_proxied = entry.ref.subresource == "proxy" and entry.request_object
                diff = diff_of_request(entry) if is_proxied else None
            if selection.has_changed_field(diff):
                passed.append((entry, diff))
            elif diff and selection.may_have_changed_field(diff):
                self._unchecked += 1
        return passed

    def _render_events(self, entries: list[Entry]) -> list[_Rendered]:
        return self._render(zip(entries, repeat(None)))

    def _render(self, events: Iterable[tuple[Entry, Diff | None]]) -> list[_Rendered]:
        render, rendered = self._view.render, []
        for entry, diff in events:
            verb = entry.verb
            may_wait = verb in WRITE_VERBS and (
                verb == "deletecollection" or entry.ref.subresource == "proxy"
            )
            rendered.append((render(entry, diff), entry.line if may_wait else None))
        return rendered

    def _show(self, batches: Iterable[list[_Rendered]]) -> None:
        for batch in batches:
            if shown := [each for each, line in batch if not line or self._is_due(decode_stored(line))]:
                self.has_shown = True
                self._view.write(shown)

    def _is_due(self, entry: Entry) -> bool:
        if entry.verb == "deletecollection" and self._selection.is_unrelated_collection(entry):
            return False
        if entry.ref.subresource == "proxy" and not self._filters.all_stages:
            # Its start is shown only if no end follows. A tunnel's is shown at once, like that of an exec.
            request = entry.audit_id, entry.request_received_timestamp
            if entry.stage in FINAL_STAGES:
                self._unfinished.pop(request, None)
            elif entry.stage is Stage.RESPONSE_STARTED and entry.code != 101:
                self._unfinished[request], self.has_shown = entry, True
                return False
        return True


def _size(recorded: _Recorded) -> int:
    entry, _, transition = recorded
    return len(entry.line) + (len(transition.before.body) if transition and transition.before else 0)
