"""The webhook backend: events go into the spool, and one loop sends them on in order."""

import gc
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Final

from prometheus_client import Gauge
from twisted.internet.defer import CancelledError, Deferred

from sidecar.backends.line_writer import LineWriter
from sidecar.backends.webhook.batch_sender import BatchSender, Outage
from sidecar.backends.webhook.dead_letters import DeadLetters
from sidecar.backends.webhook.pacing import LONGEST_RETRY_AFTER_SECONDS, Pacing
from sidecar.backends.webhook.spool import Spool, SpoolBatch
from sidecar.backends.webhook.waiters import DeliveryWaiters
from sidecar.net.reactor import Reactor
from sidecar.support.clock import Timer
from sidecar.support.diagnostics import log_bug

log: Final = logging.getLogger(__name__)

BLOCKING_SECONDS: Final = 10.0
_RETRY_SECONDS_WHILE_CLOSING: Final = 0.5
_IDLE_SECONDS: Final = 3600.0
_ROOM_FOR_LAST_EVENTS: Final = 32 * 1024
_NOW: Final = -math.inf
_NEVER: Final = math.inf

_BYTES: Final = Gauge("audit_sidecar_spool_bytes", "Bytes that the webhook's queue takes on disk.")
_CAPACITY: Final = Gauge(
    "audit_sidecar_spool_capacity_bytes", "The size at which the queue loses new events."
)
_EVENTS: Final = Gauge("audit_sidecar_spool_events", "Events that the receiver has not accepted yet.")
_AGE: Final = Gauge("audit_sidecar_spool_oldest_event_age_seconds", "Age of the oldest of them; 0 if none.")


class Webhook(LineWriter):
    """If `blocking`, an event counts as stored when the receiver has it; otherwise when the spool has."""

    def __init__(
        self,
        reactor: Reactor,
        spool: Spool,
        sender: BatchSender,
        dead_letters: DeadLetters,
        pacing: Pacing,
        *,
        blocking: bool,
        max_events: int,
        max_bytes: int,
    ) -> None:
        super().__init__("webhook", reactor, spool, max_events=max_events, max_bytes=max_bytes)
        self._spool, self._sender, self._dead_letters, self._pacing = spool, sender, dead_letters, pacing
        self._waiters = DeliveryWaiters(reactor, BLOCKING_SECONDS) if blocking else None
        # Positions in the spool are counted in `stored_lines`, which inherited events come before.
        self._sent_lines = -spool.events
        self._batch_events = pacing.max_events  # fewer for a while after a refusal or a timeout
        self._due = _NOW if spool.events else _NEVER  # when the oldest unsent event has waited enough
        self._failed_at = self._retry_at = _NOW
        self._last_lines_stored = self._closed = False
        self._alarm: Timer | None = None
        sender.on_loss = self.lose
        _CAPACITY.set(spool.max_bytes)
        _BYTES.set_function(lambda: spool.size)
        _EVENTS.set_function(self._unsent)
        _AGE.set_function(lambda: max(time.time() - spool.oldest_time, 0.0) if spool.events else 0.0)
        self._sending = Deferred.fromCoroutine(self._send_until_closed())

    def put(
        self, line: bytes, done: Callable[[bool], None] | None = None, note: int = 0, own: bool = False
    ) -> bool:
        if done and self._waiters and not own:
            done = partial(self._wait_for_receiver, done)
        return super().put(line, done, note, own)

    def has_backlog(self) -> bool:
        return self._unsent() >= self._pacing.max_events or self._spool.has_full_segment()

    async def close(self, timeout: float) -> int:
        self._spool.max_bytes += _ROOM_FOR_LAST_EVENTS  # a full spool must still take the trail's end
        unspooled = await super().close(timeout)
        self._closed = True
        self._sending.addErrback(_ignore)
        self._sending.cancel()
        self._sender.close()
        self._spool.unlock()
        return unspooled + self._unsent()

    async def _drain(self) -> None:
        await super()._drain()
        self._last_lines_stored = True
        self._wake()
        await self._sending
        await self.in_thread(self._dead_letters.close)

    def _wait_for_receiver(self, done: Callable[[bool], None], spooled: bool) -> None:
        if spooled and self._waiters:
            self._waiters.wait_for(self.stored_lines, done)
        else:
            done(False)

    def _lines_stored(self) -> None:
        if self._due == _NEVER and self._unsent():
            self._due = self._reactor.seconds() + self._pacing.max_wait
            self._wake()
        elif self._due != _NOW and self.has_backlog():
            self._due = _NOW
            self._wake()

    def _unsent(self) -> int:
        return self.stored_lines - self._sent_lines

    async def _send_until_closed(self) -> None:
        while not self._closed and (self._unsent() or not self._last_lines_stored):
            if (wait := self._next_attempt() - self._reactor.seconds()) > 0:
                await self._sleep(min(wait, _IDLE_SECONDS))
                continue
            try:
                await self._send_batch()
            except Outage as outage:
                cause = str(outage)  # the exception itself holds the batch
                log.warning("the webhook is failing, with %d events queued: %s", self._unsent(), cause)
                self._back_off(outage.retry_after)
            except CancelledError:
                raise
            except Exception:
                log_bug("sending from the spool")
                self._back_off(0.0)

    def _next_attempt(self) -> float:
        if not self._unsent():
            return _NEVER
        if self._last_lines_stored:
            return min(self._retry_at, self._failed_at + _RETRY_SECONDS_WHILE_CLOSING)
        due = _NOW if self.has_backlog() else self._due
        return max(due, self._retry_at, self._pacing.throttle.ready_at)

    async def _send_batch(self) -> None:
        if self._failed_at != _NOW:
            gc.collect()  # a failure leaves its batch in reference cycles, which can wait long for their turn
        batch: SpoolBatch = await self.in_thread(
            partial(self._spool.read, self._batch_events, self._pacing.max_bytes)
        )
        self._due = _NEVER if batch.events == self._unsent() else _NOW
        self._pacing.throttle.take(self._reactor.seconds())
        if not batch.lines:
            self.lose("a file in the spool is damaged or gone", batch.events)
            delivered = False
        elif await self._offer(batch):
            delivered = True
            self._batch_events = min(self._batch_events * 5 // 4 + 1, self._pacing.max_events)
        elif batch.events > 1:
            self._batch_events, self._due = batch.events // 2, _NOW
            return
        else:
            delivered = await self._salvage(batch.lines)
        await self.in_thread(partial(self._spool.remove, batch))
        self._sent_lines += batch.events
        if self._failed_at != _NOW:
            log.info("the webhook works again, with %d events queued", self._unsent())
            self._failed_at = self._retry_at = _NOW
            self._pacing.backoff.reset()
        if self._waiters:
            self._waiters.release(self._sent_lines, delivered)

    async def _offer(self, batch: SpoolBatch) -> bool:
        try:
            return await self._sender.offer(batch.lines)
        except Outage as outage:
            if outage.too_slow:  # or a slow receiver would be sent the same batch for ever
                self._batch_events = max(batch.events // 2, 1)
            raise

    async def _salvage(self, line: bytes) -> bool:
        """Whether the receiver takes any form of an event that it has refused."""
        taken = await self._sender.salvage(line)
        if taken != line:
            await self.in_thread(partial(self._dead_letters.keep, line))
            self.on_replaced(line, taken)
        if taken is None:
            self.lose("the receiver refused it in every form")
        return taken is not None

    def _back_off(self, retry_after: float) -> None:
        self._failed_at, self._due = self._reactor.seconds(), _NOW
        wait = self._pacing.backoff.next_wait(min(retry_after, LONGEST_RETRY_AFTER_SECONDS))
        self._retry_at = self._failed_at + wait

    async def _sleep(self, seconds: float) -> None:
        """Until the time is up or `_wake` is called."""
        woken: Deferred[None] = Deferred(lambda _: self._alarm.cancel() if self._alarm else None)
        self._alarm = self._reactor.callLater(seconds, woken.callback, None)
        await woken

    def _wake(self) -> None:
        if self._alarm and self._alarm.active():
            self._alarm.reset(0)


def _ignore(cancellation: object) -> None:
    pass
