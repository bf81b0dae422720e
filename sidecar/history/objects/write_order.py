"""Puts concurrent writes to one object into the order in which the server stored them.

Times alone do not give it: replicas' clocks differ, two requests overlap, and pipelines round timestamps.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Final

from sidecar.history.objects.states import ObjectKey, object_key
from sidecar.trail.bodies import dry_run, head_of
from sidecar.trail.entry import Entry

# Further apart than this, a lower resourceVersion means that the storage was restored.
CONCURRENT_SECONDS: Final = 60

_WINDOW_BYTES: Final = 8 * 1024 * 1024
_AFTER_ALL_VERSIONS: Final = 10**20

_Identity = tuple[ObjectKey, str]


def version_number(version: str) -> int:
    """0 unless the resourceVersion is a counter, as etcd's are."""
    return int(version) if version.isascii() and version.isdigit() and len(version) < 20 else 0


class WriteOrder:
    """A window on events that come in order of time. Writes to one object swap places within it."""

    def __init__(self) -> None:
        self._places: deque[tuple[float, int, Entry | _Identity]] = deque()
        self._writes: dict[_Identity, list[tuple[int, int, Entry]]] = {}
        self._bytes = 0

    def reordered(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        places = self._places
        for count, entry in enumerate(entries):
            time, size = entry.time.timestamp(), len(entry.line)
            while places and (time - places[0][0] >= CONCURRENT_SECONDS or self._bytes > _WINDOW_BYTES):
                yield self._take()
            self._bytes += size
            if stored := _stored_as(entry):
                identity, version = stored
                heapq.heappush(self._writes.setdefault(identity, []), (version, count, entry))
                places.append((time, size, identity))
            else:
                places.append((time, size, entry))
        while places:
            yield self._take()

    def _take(self) -> Entry:
        _, size, occupant = self._places.popleft()
        self._bytes -= size
        if isinstance(occupant, Entry):
            return occupant
        writes = self._writes[occupant]
        if len(writes) == 1:
            del self._writes[occupant]
        return heapq.heappop(writes)[2]


def _stored_as(entry: Entry) -> tuple[_Identity, int] | None:
    """The object that a write stored and its version, if the response gives them."""
    if not entry.response_object or entry.verb not in ("create", "update", "patch", "delete") or entry.failed:
        return None
    head = head_of(entry.response_object)
    version = version_number(head.version)
    if entry.verb == "delete" and head.uid and not head.delays_deletion:
        version = _AFTER_ALL_VERSIONS
    if not version or dry_run(entry):
        return None
    return (object_key(entry.ref, entry.ref.name or head.metadata.name or ""), head.uid), version
