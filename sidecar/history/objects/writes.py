"""Writes to objects, in the order in which the server stored them.

Times alone do not give that order: replicas' clocks differ, requests overlap, and pipelines round timestamps.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Final

from msgspec import Struct

from sidecar.audit.annotations import OTHER_VERSION, READ_BACK, UNKNOWN_VERSION
from sidecar.audit.levels import FINAL_STAGES
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.objects.states import ObjectKey, Origin, object_key, origin_of
from sidecar.trail.bodies import CONNECTING_SUBRESOURCES, BodyHead, DryRun, dry_run, head_of, object_name
from sidecar.trail.entry import Entry

# Further apart than this, a lower resourceVersion means that the storage was restored.
CONCURRENT_SECONDS: Final = 60

_WINDOW_BYTES: Final = 4 * 1024 * 1024
_AFTER_ALL_VERSIONS: Final = 10**20

_Identity = tuple[ObjectKey, str]


class Write(Struct, gc=False):
    """An event that `changes_objects`, with what every later step needs of it."""

    entry: Entry
    key: ObjectKey
    subresource: str
    origin: Origin
    response: BodyHead
    dry_run: DryRun
    is_read_later: bool  # the response is a read-back, which may hold another write's changes


def changes_objects(entry: Entry) -> bool:
    """Whether this is the last event of a write to a resource."""
    return (
        entry.verb in WRITE_VERBS
        and entry.stage in FINAL_STAGES
        and entry.object_ref is not None
        and entry.object_ref.subresource not in CONNECTING_SUBRESOURCES
    )


def version_number(version: str) -> int:
    """0 unless the resourceVersion is a counter, as etcd's are."""
    return int(version) if version.isascii() and version.isdigit() and len(version) < 20 else 0


def in_stored_order(batches: Iterable[list[Entry]]) -> Iterator[Write | Entry]:
    """Takes events in order of time. Within a window, the writes to one object swap places."""
    places: deque[tuple[float, int, Write | Entry | _Identity]] = deque()
    waiting: dict[_Identity, list[tuple[int, int, Write]]] = {}
    held_bytes = count = 0

    def take() -> Write | Entry:
        nonlocal held_bytes
        _, size, occupant = places.popleft()
        held_bytes -= size
        if not isinstance(occupant, tuple):
            return occupant
        if len(writes := waiting[occupant]) == 1:
            del waiting[occupant]
        return heapq.heappop(writes)[2]

    for entries in batches:
        due = []
        for entry in entries:
            time, size = entry.time.timestamp(), len(entry.line)
            while places and (time - places[0][0] >= CONCURRENT_SECONDS or held_bytes > _WINDOW_BYTES):
                due.append(take())
            held_bytes += size
            if not changes_objects(entry):
                places.append((time, size, entry))
            elif version := _stored_version(write := _write_in(entry)):
                identity, count = (write.key, write.response.uid), count + 1
                heapq.heappush(waiting.setdefault(identity, []), (version, count, write))
                places.append((time, size, identity))
            else:
                places.append((time, size, write))
        yield from due
    while places:
        yield take()


def _write_in(entry: Entry) -> Write:
    ref = entry.ref
    return Write(
        entry,
        object_key(ref, ref.name or object_name(entry)),
        ref.subresource,
        origin_of(entry),
        head_of(entry.response_object),
        dry_run(entry),
        entry.annotations.get(READ_BACK) in (OTHER_VERSION, UNKNOWN_VERSION),
    )


def _stored_version(write: Write) -> int:
    """0 if the write stored nothing, or the log does not give the version."""
    entry, response = write.entry, write.response
    if write.dry_run or entry.failed or entry.verb == "deletecollection":
        return 0
    if write.is_read_later:
        return version_number(entry.ref.resource_version)
    if entry.verb == "delete" and response.uid and not response.delays_deletion:
        return _AFTER_ALL_VERSIONS
    return version_number(response.version)
