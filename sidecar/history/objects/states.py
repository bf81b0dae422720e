"""What is known of an object at one time, and the temporary store that holds that for every object."""

import sqlite3
from collections.abc import Iterator
from enum import Enum
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct

from sidecar.audit.event import ObjectRef
from sidecar.trail.entry import Entry
from sidecar.trail.scratch import ScratchFile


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


_MEMORY_BYTES = 32 * 1024 * 1024
_PLACE_BYTES: Final = 220  # that an object's place takes in memory, without its name

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(ObjectState).decode


class StateStore:
    """States are appended to a file. Where each is stays in memory, until that moves to the database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        database.execute(
            "CREATE TABLE places (object TEXT PRIMARY KEY, start, length, deleted) WITHOUT ROWID"
        )
        self._database = database
        self._file = ScratchFile()
        self._recent: dict[str, tuple[str, int, int, int]] = {}  # rows that the table does not have yet
        self._recent_bytes = 0
        self._has_rows = False

    def get(self, key: ObjectKey) -> ObjectState | None:
        row = self._recent.get(spelling := key.spelling)
        if not row and self._has_rows:
            row = self._database.execute("SELECT * FROM places WHERE object = ?", (spelling,)).fetchone()
        return _decode(self._file.read(row[1], row[2])) if row else None

    def put(self, key: ObjectKey, state: ObjectState) -> None:
        spelling, packed = key.spelling, _encode(state)
        if spelling not in self._recent:
            self._recent_bytes += _PLACE_BYTES + len(spelling)
        is_deleted = state.presence is Presence.DELETED
        self._recent[spelling] = spelling, self._file.append(packed), len(packed), int(is_deleted)
        if self._recent_bytes > _MEMORY_BYTES:
            self._spill()

    def in_collection(self, collection: ObjectKey) -> Iterator[tuple[ObjectKey, ObjectState]]:
        """The objects of one resource and namespace that are not deleted. The caller may `put` meanwhile."""
        self._spill()
        last = prefix = collection._replace(name="").spelling
        query = "SELECT * FROM places WHERE object > ? AND object < ? AND NOT deleted ORDER BY object LIMIT 1"
        while row := self._database.execute(query, (last, prefix[:-1] + "\2")).fetchone():
            last, start, length, _ = row
            yield _parse(last), _decode(self._file.read(start, length))

    def __iter__(self) -> Iterator[tuple[ObjectKey, ObjectState]]:
        self._spill()
        for spelling, start, length, _ in self._database.execute("SELECT * FROM places ORDER BY object"):
            yield _parse(spelling), _decode(self._file.read(start, length))

    def _spill(self) -> None:
        rows = map(self._recent.pop, sorted(self._recent))
        self._database.executemany("INSERT OR REPLACE INTO places VALUES (?, ?, ?, ?)", rows)
        self._recent_bytes, self._has_rows = 0, True


def _parse(spelling: str) -> ObjectKey:
    return ObjectKey(*spelling.split("\1", 3))
