"""What is known of an object at one time, and the temporary store that holds that for every object."""

import sqlite3
from collections.abc import Iterator
from enum import Enum
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct

from sidecar.audit.event import ObjectRef
from sidecar.trail.entry import Entry


class ObjectKey(NamedTuple):
    api_group: str
    resource: str
    namespace: str
    name: str

    @property
    def spelling(self) -> str:
        """As one text, which sorts as the key does."""
        return "\1".join(self)


def object_key(ref: ObjectRef, name: str) -> ObjectKey:
    # The URL of a Namespace makes it its own namespace, except when it is created.
    is_namespace = ref.resource == "namespaces" and not ref.api_group
    return ObjectKey(ref.api_group, ref.resource, "" if is_namespace else ref.namespace, name)


class Presence(Enum):
    EXISTS = 0
    DELETED = 1
    UNSURE = 2


class Origin(Struct, array_like=True, frozen=True, gc=False):
    """The request from which something is known."""

    time: float
    user: str
    verb: str
    audit_id: str


def origin_of(entry: Entry) -> Origin:
    return Origin(entry.time.timestamp(), entry.user.username, entry.verb, entry.audit_id)


class ObjectState(Struct, array_like=True, kw_only=True, gc=False):
    origin: Origin
    presence: Presence = Presence.EXISTS
    uid: str = ""
    version: str = ""
    generation: int = 0
    kind: str = ""
    delays_deletion: bool = False

    body: bytes = b""  # the object in JSON, if the log has it
    body_time: float = 0
    as_sent: bool = False  # `body` is from a request, and not from the server
    is_cut: bool = False  # `body` has the cut marker in place of some subtrees
    only_metadata: bool = False
    hides_content: bool = False  # `body` lacks values that need not be secrets
    read_back: str = ""  # the annotation, if `body` was read after the write
    fingerprints: str = ""  # the annotation that came with `body`
    replicas: int | None = None  # set through `scale` since `body`

    unknown_writes: list[Origin] = []  # the latest since `body` whose result is not in the log
    recent_ids: list[str] = []  # the audit IDs of the sidecar's latest events for this object
    # If `body` was read back and may hold later writes: the state with which to compare those.
    before_read: "ObjectState | None" = None


_PUT: Final = """
INSERT INTO states VALUES (?, ?, ?)
ON CONFLICT (object) DO UPDATE SET deleted = excluded.deleted, state = excluded.state
"""

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(ObjectState).decode


class StateStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._execute = database.cursor().execute
        database.execute("CREATE TABLE states (object TEXT PRIMARY KEY, deleted, state)")

    def get(self, key: ObjectKey) -> ObjectState | None:
        row = self._execute("SELECT state FROM states WHERE object = ?", (key.spelling,)).fetchone()
        return _decode(row[0]) if row else None

    def put(self, key: ObjectKey, state: ObjectState) -> None:
        row = key.spelling, int(state.presence is Presence.DELETED), _encode(state)
        self._execute(_PUT, row)

    def in_collection(self, collection: ObjectKey) -> Iterator[tuple[ObjectKey, ObjectState]]:
        """The objects of one resource and namespace that are not deleted. The caller may `put` meanwhile."""
        last = prefix = collection._replace(name="").spelling
        query = "SELECT object, state FROM states WHERE object > ? AND object < ? AND NOT deleted"
        end = prefix[:-1] + "\2"
        while row := self._database.execute(f"{query} ORDER BY object LIMIT 1", (last, end)).fetchone():
            last = row[0]
            yield _parse(last), _decode(row[1])

    def __iter__(self) -> Iterator[tuple[ObjectKey, ObjectState]]:
        for spelling, state in self._database.execute("SELECT object, state FROM states ORDER BY object"):
            yield _parse(spelling), _decode(state)


def _parse(spelling: str) -> ObjectKey:
    return ObjectKey(*spelling.split("\1", 3))
