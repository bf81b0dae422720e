"""The events that pass the filters, each with its diff if that is asked for: the answer of `show`."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Final, Protocol

from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.objects.diffs import diff_of, diff_of_request, too_deep
from sidecar.history.objects.history import History
from sidecar.history.objects.model import Diff
from sidecar.history.objects.states import StateStore
from sidecar.history.objects.writes import Write, in_stored_order
from sidecar.history.selection import Filters, Selection
from sidecar.history.source import MARGIN, Source
from sidecar.trail.console import counted
from sidecar.trail.decoding import decode_stored
from sidecar.trail.entry import Entry
from sidecar.trail.index import Query
from sidecar.trail.scratch import scratch_database

_MOST_NAMES: Final = 2000  # beyond this, looking each up saves little over reading everything


class View(Protocol):
    """A form of output. Events are rendered as they are read and written once sorted, to decode them once."""

    def render(self, entry: Entry, diff: Diff | None) -> Any:
        """Without a diff, the result must be text."""

    def write(self, rendered: Any) -> None: ...


class Listing:
    def __init__(self, source: Source, filters: Filters, with_diffs: bool, view: View) -> None:
        self._source = source
        self._filters = filters
        self._selection = Selection(filters)
        self._with_diffs = with_diffs
        self._view = view
        self.has_shown = False
        self._unchecked = 0  # writes that `--changed` left out because their effect is unknown
        self._unfinished: dict[tuple[str, str], Entry] = {}  # the starts of writes through a proxy

    def show(self) -> None:
        replay = self._source.replay
        if self._with_diffs:
            with scratch_database() as database:
                take = partial(self._show_diffs, History(StateStore(database)))
                replay(self._diff_queries(), self._may_affect_diffs, take, follow=True)
        else:
            replay([self._filters.query()], self._selection.passes, self._show_kept, self._keep, follow=True)
        for entry in self._unfinished.values():
            self._write(self._view.render(entry, None))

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

    def _show_diffs(self, history: History, lines: Iterable[bytes]) -> None:
        """Takes every write into the history, and shows the events that pass the filters."""
        gaps, selection = self._source.gaps(), self._selection
        for each in in_stored_order(lines):
            if isinstance(each, Write):
                transition = history.record_write(each)
                if selection.passes(each.entry):
                    self._show(each.entry, diff_of(each, transition, gaps))
            elif selection.passes(each):
                is_proxied = each.ref.subresource == "proxy" and len(each.request_object) > 0
                self._show(each, diff_of_request(each) if is_proxied else None)

    def _keep(self, entry: Entry) -> str | bytes:
        """The event's text, or its line if later events decide whether it is shown."""
        return entry.line if _may_wait(entry) else self._view.render(entry, None)

    def _show_kept(self, kept: Iterable[str | bytes]) -> None:
        for each in kept:
            if isinstance(each, bytes):
                self._show(decode_stored(each), None)
            else:
                self._write(each)

    def _show(self, entry: Entry, diff: Diff | None) -> None:
        if not self._selection.has_changed_field(diff):
            self._unchecked += diff is not None and self._selection.may_have_changed_field(diff)
        elif not _may_wait(entry) or self._is_due(entry):
            try:
                self._write(self._view.render(entry, diff))
            except RecursionError:  # there was just enough stack to read the body
                self._write(self._view.render(entry, too_deep()))

    def _write(self, rendered: object) -> None:
        self.has_shown = True
        self._view.write(rendered)

    def _is_due(self, entry: Entry) -> bool:
        if entry.verb == "deletecollection" and self._selection.is_unrelated_collection(entry):
            return False
        if entry.ref.subresource == "proxy" and not self._filters.all_stages:
            # Its start is shown only if no end follows. A tunnel's is shown at once, like that of an exec.
            request = entry.audit_id, entry.request_received_timestamp
            if entry.stage in FINAL_STAGES:
                self._unfinished.pop(request, None)
            elif entry.stage is Stage.RESPONSE_STARTED and entry.code != 101:
                self._unfinished[request] = entry
                return False
        return True


def _may_wait(entry: Entry) -> bool:
    return entry.verb in WRITE_VERBS and (
        entry.verb == "deletecollection" or entry.ref.subresource == "proxy"
    )
