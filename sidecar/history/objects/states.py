"""What is known of an object at one time, and the temporary store that holds that for every object."""

import sqlite3
from collections.abc import Iterator
from enum import Enum
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct

from sidecar.audit.event import ObjectRef


class ObjectKey(NamedTuple):
    api_group: str
    resource: str
    namespace: str
    name: str


def object_key(ref: ObjectRef, name: str) -> ObjectKey:
    # The URL of a Namespace makes it its own namespace, except when it is created.
    is_namespace = ref.resource == "namespaces" and not ref.api_group
    return ObjectKey(ref.api_group, ref.resource, "" if is_namespace else ref.namespace, name)


class Presence(Enum):
    EXISTS = 0
    DELETED = 1
    UNSURE = 2


class Origin(Struct, array_like=True, frozen=True):
    """The request from which something is known."""

    time: float
    user: str
    verb: str
    audit_id: str


class ObjectState(Struct, array_like=True, kw_only=True):
    origin: Origin
    presence: Presence = Presence.EXISTS
    uid: str = ""
    version: str = ""
    kind: str = ""
    delays_deletion: bool = False

    body: bytes = b""  # the object in JSON, if the log has it
    as_sent: bool = False  # `body` is from a request, and not from the server
    is_cut: bool = False  # `body` has the cut marker in place of some subtrees
    only_metadata: bool = False
    fingerprints: str = ""  # the annotation that came with `body`
    replicas: int | None = None  # set through `scale` since `body`

    gaps: list[Origin] = []  # the latest writes since `body` whose result is not in the log
    recent_ids: list[str] = []  # the audit IDs of the sidecar's latest events for this object


_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(ObjectState).decode


class StateStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE states (object TEXT PRIMARY KEY, deleted, state)")

    def get(self, key: ObjectKey) -> ObjectState | None:
        row = self._database.execute("SELECT state FROM states WHERE object = ?", (_spell(key),)).fetchone()
        return _decode(row[0]) if row else None

    def put(self, key: ObjectKey, state: ObjectState) -> None:
        row = _spell(key), state.presence is Presence.DELETED, _encode(state)
        self._database.execute("REPLACE INTO states VALUES (?, ?, ?)", row)

    def in_collection(self, collection: ObjectKey) -> Iterator[tuple[ObjectKey, ObjectState]]:
        """The objects of one resource and namespace that are not deleted. The caller may `put` meanwhile."""
        last = prefix = _spell(collection._replace(name=""))
        query = "SELECT object, state FROM states WHERE object > ? AND object < ? AND NOT deleted"
        end = prefix[:-1] + "\2"
        while row := self._database.execute(f"{query} ORDER BY object LIMIT 1", (last, end)).fetchone():
            last = row[0]
            yield _parse(last), _decode(row[1])

    def __iter__(self) -> Iterator[tuple[ObjectKey, ObjectState]]:
        for spelling, state in self._database.execute("SELECT object, state FROM states ORDER BY object"):
            yield _parse(spelling), _decode(state)


def _spell(key: ObjectKey) -> str:
    return "\1".join(key)


def _parse(spelling: str) -> ObjectKey:
    return ObjectKey(*spelling.split("\1", 3))
