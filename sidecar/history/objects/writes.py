"""Writes to objects, in the order in which the server stored them.

Times alone do not give that order: replicas' clocks differ, requests overlap, and pipelines round timestamps.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Final

from sidecar.audit.annotations import OTHER_VERSION, READ_BACK, UNKNOWN_VERSION
from sidecar.audit.levels import FINAL_STAGES
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.objects.states import object_key, origin_of
from sidecar.trail.bodies import (
    CONNECTING_SUBRESOURCES,
    delays_deletion,
    dry_run,
    head_of,
    object_name,
    uid_of,
)
from sidecar.trail.decoding import decode_stored
from sidecar.trail.entry import Entry

# Further apart than this, a lower resourceVersion means that the storage was restored.
CONCURRENT_SECONDS: Final = 60

_WINDOW_BYTES: Final = 4 * 1024 * 1024
_AFTER_ALL_VERSIONS: Final = 10**20

_Identity = tuple[str, str]  # an object's key and its uid


class Write:
    """An event that `changes_objects`, with what every later step needs of it."""

    def __init__(self, entry: Entry) -> None:
        ref = entry.ref
        self.entry = entry
        self.key = object_key(ref, ref.name or object_name(entry))
        self.subresource = ref.subresource
        self.origin = origin_of(entry)
        self.response = head_of(entry.response_object)
        self.dry_run = dry_run(entry)
        # The response is a read-back, which may hold another write's changes.
        self.is_read_later = entry.annotations.get(READ_BACK) in (OTHER_VERSION, UNKNOWN_VERSION)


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


def in_stored_order(lines: Iterable[bytes]) -> Iterator[Write | Entry]:
    """Takes events' lines in order of time. Within a window, the writes to one object swap places."""
    places: deque[tuple[float, int, Write | Entry | _Identity]] = deque()
    waiting: dict[_Identity, list[tuple[int, int, Write]]] = {}
    held_bytes = 0

    def take() -> Write | Entry:
        nonlocal held_bytes
        _, size, occupant = places.popleft()
        held_bytes -= size
        if not isinstance(occupant, tuple):
            return occupant
        if len(writes := waiting[occupant]) == 1:
            del waiting[occupant]
        return heapq.heappop(writes)[2]

    for number, line in enumerate(lines):
        entry = decode_stored(line)
        time, size = entry.time.timestamp(), len(line)
        while places and (time - places[0][0] >= CONCURRENT_SECONDS or held_bytes > _WINDOW_BYTES):
            yield take()
        held_bytes += size
        if not changes_objects(entry):
            places.append((time, size, entry))
        elif version := _stored_version(write := Write(entry)):
            identity = write.key.spelling, uid_of(write.response)
            heapq.heappush(waiting.setdefault(identity, []), (version, number, write))
            places.append((time, size, identity))
        else:
            places.append((time, size, write))
    while places:
        yield take()


def _stored_version(write: Write) -> int:
    """0 if the write stored nothing, or the log does not give the version."""
    entry, response = write.entry, write.response
    if write.dry_run or entry.failed or entry.verb == "deletecollection":
        return 0
    if write.is_read_later:
        return version_number(entry.ref.resource_version)
    if entry.verb == "delete" and uid_of(response) and not delays_deletion(response):
        return _AFTER_ALL_VERSIONS
    return version_number(response.version)
