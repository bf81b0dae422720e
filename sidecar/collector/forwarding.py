"""Takes stored events through the join and into the webhook's spool, at least once."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Final

from twisted.internet.defer import Deferred, DeferredLock

from sidecar.backends.losses import count_lost
from sidecar.backends.output import Output
from sidecar.collector.held_batches import HeldBatches
from sidecar.collector.live_join import LiveJoin
from sidecar.net.reactor import Reactor
from sidecar.support.clock import repeat
from sidecar.support.threads import in_thread
from sidecar.trail.entry import Entry

_TICK_SECONDS: Final = 0.05


class Forwarder:
    """If `only_copy`, there is no log, so events that the spool has no room for are kept until it has."""

    def __init__(self, reactor: Reactor, webhook: Output, held: HeldBatches, only_copy: bool) -> None:
        self._reactor, self._webhook, self._held, self._only_copy = reactor, webhook, held, only_copy
        self._join = LiveJoin()
        self._waiting: Counter[str] = Counter()  # events in the join, by the name of their batch
        self._unspooled: list[bytes] = []
        self._releasing = DeferredLock()
        for name, entries in held.inherited():
            self.add(name, entries)
        repeat(reactor, _TICK_SECONDS, self._tick)

    @property
    def is_blocked(self) -> bool:
        return bool(self._unspooled)

    async def hold(self, entries: Sequence[Entry]) -> str:
        """Puts a batch on disk and returns its name for `add`, or raises OSError."""
        return await in_thread(self._reactor, partial(self._held.write, entries))

    def add(self, batch: str, entries: Sequence[Entry]) -> None:
        now = self._reactor.seconds()
        self._waiting[batch] = len(entries)
        for entry in entries:
            entry.source = batch
            self._join.add(entry, now, age=time.time() - entry.time.timestamp())

    async def close(self, timeout: float) -> None:
        await self._release(math.inf)
        await self._webhook.close(timeout)

    def _tick(self) -> None:
        if self._waiting and not self._releasing.locked:
            Deferred.fromCoroutine(self._release(self._reactor.seconds()))

    async def _release(self, now: float) -> None:
        async with self._releasing:
            entries, lines = self._join.release(now)
            self._waiting.subtract(entry.source for entry in entries)
            if lines or self._unspooled:
                await self._spool(self._unspooled + lines)
            finished = [batch for batch, left in self._waiting.items() if not left]
            if finished and not self._unspooled:
                for batch in finished:
                    del self._waiting[batch]
                await in_thread(self._reactor, partial(self._held.delete, finished))

    async def _spool(self, lines: list[bytes]) -> None:
        rest = lines[await self._webhook.append(lines) :]
        if self._only_copy:
            self._unspooled = rest
        elif rest:
            count_lost("webhook", "the spool cannot take them, so they are only in the log", len(rest))
