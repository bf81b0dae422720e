"""Which closed file is deleted next. The collector obeys this, and `verify` holds each deletion against it.

So the rule is part of the digests' version 1. It looks only at what the digests list, which is why other
bytes on the volume can never cause a deletion.

- Changes within their users' shares go, oldest first, only when they alone fill 90% of the room.
- When all writes fill 95%, the user who holds the most past their share loses the oldest of that.
- Reads have the rest, and so at least 5%.
"""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from typing import Final

from sidecar.trail.closed_files import stamp_in
from sidecar.trail.digests import Closed, Deleted, Limits, Series, Step

DAY_SECONDS: Final = 86400
WRITES_PART: Final = 0.95

_CHANGES_PART: Final = 0.9
_BLOCK_BYTES: Final = 4096

_Queue = tuple[Series, str]  # and the user
_CHANGES: Final = Series.CHANGES, ""
_READS: Final = Series.READS, ""


class Inventory:
    """The closed files that are kept, after all the steps so far."""

    def __init__(self) -> None:
        self.limits = Limits(0)
        self.files: dict[str, Closed] = {}
        self._queues: dict[_Queue, list[Closed]] = {}  # oldest first
        self._bytes: Counter[_Queue] = Counter()
        self._charges: dict[str, int] = {}
        self._digest_bytes = self._largest_room = 0

    @property
    def write_bytes(self) -> int:
        return self._bytes.total() - self._bytes[_READS]

    def oldest_files(self) -> Iterator[Closed]:
        """One for each series and user."""
        return (files[0] for files in self._queues.values())

    def count_digest(self, size: int) -> None:
        self._digest_bytes += _on_disk(size)

    def apply(self, step: Step) -> None:
        """Passes over a step that makes no sense, which is for `verify` to report."""
        if isinstance(step, Limits):
            self.limits, self._largest_room = step, max(self._largest_room, step.room)
        elif isinstance(step, Closed) and step.name not in self.files:
            queue = step.series, step.user
            self.files[step.name] = step
            insort(self._queues.setdefault(queue, []), step, key=lambda file: stamp_in(file.name))
            # Or a forger could list one huge file, delete all before it, and then delete it too.
            self._charges[step.name] = min(_on_disk(step.size), self._largest_room // 4 or step.size)
            self._bytes[queue] += self._charges[step.name]
        elif isinstance(step, Deleted) and (file := self.files.pop(step.name, None)):
            queue = file.series, file.user
            self._queues[queue].remove(file)
            self._bytes[queue] -= self._charges.pop(file.name)
            if not self._queues[queue]:
                del self._queues[queue], self._bytes[queue]

    def next_deletion(self, limits: Limits, now: float) -> Deleted | None:
        for file in self.oldest_files():
            newest = min(file.last, file.time) if file.inherited_from else file.time
            if 0 < limits.days * DAY_SECONDS < now - newest:
                return Deleted(file.name, now, "age")
        queue = self._queue_to_shorten(limits.room - self._digest_bytes)
        return Deleted(self._queues[queue][0].name, now, "room") if queue in self._queues else None

    def _queue_to_shorten(self, room: int) -> _Queue | None:
        if self._bytes[_CHANGES] > max(room * _CHANGES_PART, 0):
            return _CHANGES
        users = [queue for queue in self._queues if queue not in (_CHANGES, _READS)]
        if users and self.write_bytes > room * WRITES_PART:
            return max(users, key=self._bytes.__getitem__)
        return _READS if self._bytes.total() > room else None


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES
