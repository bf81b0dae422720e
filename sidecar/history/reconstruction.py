"""Replays a log up to a time, to find the state of the selected objects then: the answer of `state`."""

import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Final

from sidecar.history.objects.diffs import diff_of
from sidecar.history.objects.history import History
from sidecar.history.objects.model import Diff, ObjectState, Presence
from sidecar.history.objects.snapshots import doubt_from_later
from sidecar.history.objects.states import ObjectKey, StateStore, object_key
from sidecar.history.objects.writes import Write, changes_objects, in_stored_order
from sidecar.history.selection import Filters, Selection
from sidecar.history.source import Source
from sidecar.support.clock import whole_seconds
from sidecar.trail.bodies import head_of, uid_of
from sidecar.trail.entry import Entry
from sidecar.trail.index import Query

_SCHEMA: Final = """
CREATE TABLE selected (object, uid, PRIMARY KEY (object, uid)) WITHOUT ROWID;
CREATE TABLE next_writes (object PRIMARY KEY, doubt) WITHOUT ROWID;
"""
_NEVER: Final = datetime.max.replace(tzinfo=UTC)


class Reconstruction:
    """An object is selected if one of its events up to the time `at` passes the filters."""

    def __init__(
        self, source: Source, filters: Filters, at: datetime | None, database: sqlite3.Connection
    ) -> None:
        database.executescript(_SCHEMA)
        self._execute = database.cursor().execute
        self._source = source
        self._selection = Selection(filters)
        self._query = Query(names=filters.exact_names)
        self._selects_all = filters == Filters()
        self._at = at or _NEVER
        self._needs_diffs = bool(filters.changed)
        self._states = StateStore(database)
        self._history = History(self._states)

    def objects(self) -> Iterator[tuple[ObjectKey, ObjectState, str]]:
        """Each with the doubt that a gap in the log or its next write casts on it, if any."""
        self._source.replay([self._query], self._is_relevant, self._replay)
        gaps, at = self._source.gaps(), self._at.timestamp()
        for key, state in self._states.all():
            if self._is_selected(key, state):
                row = self._next_write(key) if self._at != _NEVER else None
                if (doubt := row[0] if row else None) is None:
                    gap = gaps.between(state.body_time or state.origin.time, at)
                    doubt = f"a write may be missing from a gap in the log: {gap.describe()}" if gap else ""
                yield key, state, doubt

    def remarks(self) -> Iterator[str]:
        span, at = self._at != _NEVER and self._source.span(), self._at.timestamp()
        if span and not (span[0] <= at and at // 1 <= span[1]):
            first, last = map(whole_seconds, span)
            yield f"--at lies outside the log, which runs from {first} to {last}"
        yield from self._selection.remarks()
        yield from self._source.gaps().remarks(None, self._at)

    def _is_relevant(self, entry: Entry) -> bool:
        has_object = entry.response_object and entry.verb == "get" and entry.ref.name and not entry.failed
        return bool(has_object or changes_objects(entry)) and self._selection.may_affect_selected(entry)

    def _replay(self, lines: Iterable[bytes]) -> None:
        gaps = self._source.gaps()
        for each in in_stored_order(lines):
            if not isinstance(each, Write):
                if each.time <= self._at:
                    self._history.record_read(each)
                    self._select(object_key(each.ref, each.ref.name), each, None)
            elif each.entry.time <= self._at:
                transition = self._history.record_write(each)
                diff = diff_of(each, transition, gaps) if self._needs_diffs else None
                self._select(each.key, each.entry, diff)
            elif each.key.name:
                self._look_ahead(each)

    def _select(self, key: ObjectKey, entry: Entry, diff: Diff | None) -> None:
        """Selects the object if this event passes the filters."""
        if (
            self._selection.passes(entry)
            and not self._selects_all
            and self._selection.has_changed_field(diff)
        ):
            uid = uid_of(head_of(entry.response_object)) or entry.ref.uid
            self._execute("INSERT OR IGNORE INTO selected VALUES (?, ?)", (key.spelling, uid))

    def _is_selected(self, key: ObjectKey, state: ObjectState) -> bool:
        if self._selects_all:
            return True
        uids = [uid for (uid,) in self._execute("SELECT uid FROM selected WHERE object = ?", (key.spelling,))]
        return bool(uids) and (not state.uid or "" in uids or state.uid in uids)

    def _next_write(self, key: ObjectKey) -> tuple[str | None] | None:
        row: tuple[str | None] | None = self._execute(
            "SELECT doubt FROM next_writes WHERE object = ?", (key.spelling,)
        ).fetchone()
        return row

    def _look_ahead(self, write: Write) -> None:
        """An object's next write may show that it existed already, or that the log lacks a write."""
        entry, key = write.entry, write.key
        if write.dry_run or entry.is_refused or self._next_write(key):
            return
        state = self._states.get(key)
        doubt = doubt_from_later(write, state, self._at)
        self._execute("INSERT INTO next_writes VALUES (?, ?)", (key.spelling, doubt))
        if doubt and not state:
            self._states.put(key, ObjectState(origin=write.origin, presence=Presence.UNSURE))
            self._select(key, entry, None)
