"""Takes the batches that senders POST, one at a time, and has each on disk before the answer."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, Final, Protocol, cast

from twisted.internet import defer

from sidecar.audit.annotations import OWN_EVENT, POD
from sidecar.collector.batches import BatchRefused, parse_batch
from sidecar.collector.senders import SenderCheck
from sidecar.collector.volume import DiskWatch
from sidecar.support.clock import Clock
from sidecar.support.metrics import Tally
from sidecar.support.threads import at_most, sleep
from sidecar.trail.digests import Sender
from sidecar.trail.entry import Entry

log: Final = logging.getLogger(__name__)

POD_GRACE_SECONDS: Final = 90.0  # what an audited pod is given to end
_POLL_SECONDS: Final = 0.1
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


class StoppingPods:
    """The pods that the collector must outlast after its own SIGTERM, since they end with it, as in a drain.

    A sidecar writes the event `stopping` when its pod begins to end, and `stop` when it has no more to send.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._deadlines: dict[str, float] = {}  # by pod, the earliest first

    def observe(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if (kind := entry.annotations.get(OWN_EVENT)) in ("stopping", "stop"):
                pod = entry.annotations.get(POD, "")
                self._deadlines.pop(pod, None)
                if kind == "stopping":
                    self._deadlines[pod] = self._clock.seconds() + POD_GRACE_SECONDS
        self._forget_overdue()

    async def outlast(self, delay: float) -> None:
        """Waits `delay` seconds, since a drain evicts pods one by one, and then until none is stopping."""
        limit = self._clock.seconds() + delay + POD_GRACE_SECONDS
        await sleep(self._clock, delay)
        if self._deadlines:
            log.info("waiting for the last events of %s", ", ".join(self._deadlines))
        while self._deadlines and self._clock.seconds() < limit:
            await sleep(self._clock, _POLL_SECONDS)
            self._forget_overdue()

    def _forget_overdue(self) -> None:
        now = self._clock.seconds()
        while self._deadlines and self._deadlines[pod := next(iter(self._deadlines))] <= now:
            del self._deadlines[pod]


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
