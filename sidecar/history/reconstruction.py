"""Replays a log up to a time, to find the state of the selected objects then."""

import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Final

from sidecar.audit.annotations import OWN_EVENT
from sidecar.history.objects.diffs import diff_of
from sidecar.history.objects.history import History, changes_objects, origin_of
from sidecar.history.objects.snapshots import doubt_from_later
from sidecar.history.objects.states import ObjectKey, ObjectState, Presence, StateStore, object_key
from sidecar.history.objects.write_order import WriteOrder
from sidecar.history.selection import Filters, Selection
from sidecar.history.source import Source
from sidecar.trail.bodies import dry_run, head_of, object_name
from sidecar.trail.console import clock
from sidecar.trail.entry import Entry

_SCHEMA: Final = """
CREATE TABLE selected (object, uid, PRIMARY KEY (object, uid)) WITHOUT ROWID;
CREATE TABLE next_writes (object PRIMARY KEY, doubt) WITHOUT ROWID;
"""


class Reconstruction:
    """An object is selected if one of its events up to the time `at` passes the filters."""

    def __init__(
        self, source: Source, filters: Filters, at: datetime | None, database: sqlite3.Connection
    ) -> None:
        database.executescript(_SCHEMA)
        self._database = database
        self._source = source
        self._selection = Selection(filters)
        self._at = at or datetime.max.replace(tzinfo=UTC)
        self._has_time = at is not None
        self._needs_diffs = bool(filters.changed)
        self._states = StateStore(database)
        self._history = History(self._states)
        self._first, self._last = datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)
        self._losses = 0

    def objects(self) -> Iterator[tuple[ObjectKey, ObjectState, str]]:
        """Each with the doubt that its next write casts on it, if any."""
        self._source.replay(self._is_relevant, self._replay)
        execute = self._database.execute
        for key, state in self._states:
            name = repr(key)
            uids = [uid for (uid,) in execute("SELECT uid FROM selected WHERE object = ?", (name,))]
            if uids and (not state.uid or "" in uids or state.uid in uids):
                row = execute("SELECT doubt FROM next_writes WHERE object = ?", (name,)).fetchone()
                yield key, state, row[0] if row else ""

    def remarks(self) -> Iterator[str]:
        if self._has_time and self._first <= self._last and not self._first <= self._at <= self._last:
            span = f"from {clock(self._first.timestamp())} to {clock(self._last.timestamp())}"
            yield f"--at lies outside the log, which runs {span}"
        if self._losses:
            yield "the sidecar lost events, so writes may be missing; see `show --verb=loss`"

    def _is_relevant(self, entry: Entry) -> bool:
        self._first, self._last = min(self._first, entry.time), max(self._last, entry.time)
        if not changes_objects(entry):
            self._losses += entry.annotations.get(OWN_EVENT) == "loss"
            if entry.verb != "get" or not entry.response_object or not entry.ref.name:
                return False
        return self._selection.may_affect_selected(entry)

    def _replay(self, entries: Iterable[Entry]) -> None:
        for entry in WriteOrder().reordered(entries):
            key = object_key(entry.ref, object_name(entry))
            if entry.time <= self._at:
                self._apply(key, entry)
            elif key.name and changes_objects(entry):
                self._look_ahead(key, entry)

    def _apply(self, key: ObjectKey, entry: Entry) -> None:
        diff = None
        if entry.verb != "get":
            transition = self._history.record_write(entry)
            diff = diff_of(entry, transition) if self._needs_diffs else None
        elif not entry.failed:
            self._history.record_read(entry)
        if key.name and self._selection.passes(entry) and self._selection.has_changed_field(diff):
            self._select(key, entry)

    def _select(self, key: ObjectKey, entry: Entry) -> None:
        uid = head_of(entry.response_object).uid or entry.ref.uid
        self._database.execute("INSERT OR IGNORE INTO selected VALUES (?, ?)", (repr(key), uid))

    def _look_ahead(self, key: ObjectKey, entry: Entry) -> None:
        """An object's next write may show that it existed already, or that the log lacks a write."""
        seen = self._database.execute("SELECT 1 FROM next_writes WHERE object = ?", (repr(key),)).fetchone()
        if seen or entry.failed or dry_run(entry):
            return
        state = self._states.get(key)
        doubt = doubt_from_later(entry, state, self._at)
        self._database.execute("INSERT INTO next_writes VALUES (?, ?)", (repr(key), doubt))
        if doubt and not state and not self._needs_diffs and self._selection.passes(entry):
            self._states.put(key, ObjectState(origin=origin_of(entry), presence=Presence.UNSURE))
            self._select(key, entry)
