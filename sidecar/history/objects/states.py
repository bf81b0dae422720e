"""The temporary store that holds the state of every object."""

import sqlite3
from collections.abc import Iterator
from typing import Any, Final

import msgspec

from sidecar.audit.event import ObjectRef
from sidecar.history.objects.model import ObjectState, Origin, Presence
from sidecar.trail.entry import Entry


class ObjectKey:
    def __init__(self, api_group: str, resource: str, namespace: str, name: str) -> None:
        self.api_group, self.resource, self.namespace, self.name = api_group, resource, namespace, name
        self.spelling = f"{api_group}\1{resource}\1{namespace}\1{name}"  # which sorts as its parts do


def object_key(ref: ObjectRef, name: str) -> ObjectKey:
    # The URL of a Namespace makes it its own namespace, except when it is created.
    is_namespace = ref.resource == "namespaces" and not ref.api_group
    return ObjectKey(ref.api_group, ref.resource, "" if is_namespace else ref.namespace, name)


def origin_of(entry: Entry) -> Origin:
    return Origin(entry.time.timestamp(), entry.user.username, entry.verb, entry.audit_id)


_MEMORY_BYTES = 32 * 1024 * 1024
_ROW_BYTES: Final = 220  # that a row takes in memory, without its name and state

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(ObjectState).decode


class StateStore:
    """The latest states stay in memory, until they are too many and move to the database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        database.execute("CREATE TABLE states (object TEXT PRIMARY KEY, is_deleted, state)")
        self._database = database
        self._recent: dict[str, tuple[str, bool, bytes]] = {}  # rows that the table does not have yet
        self._recent_bytes = 0
        self._has_rows = False

    def get(self, key: ObjectKey) -> ObjectState | None:
        row: Any = self._recent.get(key.spelling)
        if not row and self._has_rows:
            row = self._database.execute("SELECT * FROM states WHERE object = ?", (key.spelling,)).fetchone()
        return _decode(row[2]) if row else None

    def put(self, key: ObjectKey, state: ObjectState) -> None:
        spelling, packed = key.spelling, _encode(state)
        replaced = self._recent.get(spelling)
        self._recent_bytes += len(packed) + (-len(replaced[2]) if replaced else _ROW_BYTES + len(spelling))
        self._recent[spelling] = spelling, state.presence is Presence.DELETED, packed
        if self._recent_bytes > _MEMORY_BYTES:
            self._spill()

    def in_collection(self, collection: ObjectKey) -> Iterator[tuple[ObjectKey, ObjectState]]:
        """The objects of one resource and namespace that are not deleted. The caller may `put` meanwhile."""
        self._spill()
        last = prefix = collection.spelling
        query = (
            "SELECT * FROM states WHERE object > ? AND object < ? AND NOT is_deleted ORDER BY object LIMIT 1"
        )
        while row := self._database.execute(query, (last, prefix[:-1] + "\2")).fetchone():
            last = row[0]
            yield _parse(row)

    def all(self) -> Iterator[tuple[ObjectKey, ObjectState]]:
        self._spill()
        return map(_parse, self._database.execute("SELECT * FROM states ORDER BY object"))

    def _spill(self) -> None:
        self._database.executemany("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", self._recent.values())
        self._recent, self._recent_bytes, self._has_rows = {}, 0, True


def _parse(row: Any) -> tuple[ObjectKey, ObjectState]:
    spelling, _, packed = row
    return ObjectKey(*spelling.split("\1", 3)), _decode(packed)
