"""Takes the batches that senders POST, one at a time, and has each on disk before the answer."""

from collections.abc import Sequence
from typing import Any, Final, Protocol, cast

from twisted.internet import defer

from sidecar.collector.batches import BatchRefused, parse_batch
from sidecar.collector.senders import SenderCheck
from sidecar.collector.shutdown import StoppingPods
from sidecar.collector.volume import DiskWatch
from sidecar.support.clock import Clock
from sidecar.support.metrics import Tally
from sidecar.support.threads import at_most
from sidecar.trail.digests import Sender
from sidecar.trail.entry import Entry

_TURN_SECONDS: Final = 10.0  # after which a sender had better try the standby
_STORING_SECONDS: Final = 30.0  # a batch may have to wait while a large file is compressed

EVENTS: Final = Tally(
    "audit_sidecar_collector_events", "Events received, by result: stored, repeat or deferred.", ["result"]
).counts


class Storage(Protocol):
    """Where batches go: the collector's logs, or the standby's queue."""

    async def put(self, entries: Sequence[Entry], sender: Sender) -> int:
        """The status to answer with, once all are on disk. After BatchRefused the sender must try again."""

    async def close(self, timeout: float) -> None: ...


class Intake:
    def __init__(self, clock: Clock, senders: SenderCheck, storage: Storage, disk: DiskWatch) -> None:
        self._clock, self._senders, self._storage, self._disk = clock, senders, storage, disk
        self._stopping_pods = StoppingPods(clock)
        # So that a retry cannot overtake the attempt that it repeats, and only one batch is ever decoded.
        self._turn = defer.DeferredLock()
        self._closed = False

    async def take(self, body: bytes | bytearray, sender: Sender) -> int:
        """The status to answer with, or BatchRefused."""
        if problem := self._disk.problem():
            raise BatchRefused(503, problem)
        try:
            await self._turn.acquire().addTimeout(_TURN_SECONDS, cast(Any, self._clock))
        except defer.TimeoutError:
            raise BatchRefused(503, "other batches take too long to store") from None
        try:
            if self._closed:
                raise BatchRefused(503, "the collector is shutting down")
            entries = parse_batch(body)
            self._senders.require_author(sender, entries)
            with self._disk.writing(_STORING_SECONDS):
                status = await self._storage.put(entries, sender)
            self._stopping_pods.observe(entries)
            return status
        finally:
            self._turn.release()

    async def close(self, delay: float, timeout: float) -> None:
        await self._stopping_pods.outlast(delay)
        self._closed = True
        closing = self._turn.run(lambda: defer.Deferred.fromCoroutine(self._storage.close(timeout)))
        await at_most(self._clock, timeout + _TURN_SECONDS, closing)  # the disk may hang
