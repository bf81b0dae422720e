"""The webhook's sender: one loop that reads the spool, and POSTs its events in order."""

import gc
import logging
import math
import time
from collections import OrderedDict
from functools import partial
from typing import Final

from prometheus_client import Gauge
from twisted.internet.defer import CancelledError, Deferred

from sidecar.backends.losses import Losses
from sidecar.backends.output import Done, StoreReader, tell
from sidecar.backends.webhook.client import WebhookClient
from sidecar.backends.webhook.destinations import COLLECTOR_BACKOFF_SECONDS
from sidecar.backends.webhook.refusals import BatchSender, DeadLetters, Outage
from sidecar.backends.webhook.spool import MAX_SEGMENT_BYTES, Spool, SpoolBatch
from sidecar.config.settings import CollectorSettings, WebhookSettings
from sidecar.support.clock import Clock, Timer
from sidecar.support.diagnostics import log_bug
from sidecar.support.pacing import Backoff, TokenBucket
from sidecar.support.threads import Jobs

log: Final = logging.getLogger(__name__)

BLOCKING_SECONDS: Final = 10.0
_LONGEST_BACKOFF_SECONDS: Final = 10.0
_LONGEST_RETRY_AFTER_SECONDS: Final = 300.0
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


class WebhookSender(StoreReader):
    """In a blocking mode a request waits until the receiver has its event, and otherwise for the spool."""

    def __init__(
        self,
        settings: WebhookSettings,
        clock: Clock,
        worker: Jobs,
        spool: Spool,
        dead_letters: DeadLetters,
        client: WebhookClient,
        losses: Losses,
    ) -> None:
        self._clock, self._worker, self._spool = clock, worker, spool
        self._dead_letters, self._batches, self._losses = dead_letters, BatchSender(client, losses), losses
        self._waiters = None if settings.output.mode == "batch" else _Waiters(clock)
        self._max_events, self._max_wait = settings.batch_max_size, settings.batch_max_wait
        self._max_bytes = client.format.room_for_lines(settings.batch_max_bytes or MAX_SEGMENT_BYTES)
        per_second, burst = settings.batch_throttle or (1.0, math.inf)
        self._throttle = TokenBucket(per_second, burst)
        to_collector = isinstance(settings.receiver, CollectorSettings)
        longest_backoff = COLLECTOR_BACKOFF_SECONDS if to_collector else _LONGEST_BACKOFF_SECONDS
        self._backoff = Backoff(settings.initial_backoff, longest_backoff)
        self._spooled, self._sent = spool.events, 0  # positions in the spool, counted in events
        self._batch_events = self._max_events  # fewer for a while after a refusal or a timeout
        self._due = _NOW if spool.events else _NEVER  # when the oldest unsent event has waited enough
        self._failed_at = self._retry_at = self._collected_at = _NOW
        self._last_lines_stored = self._closed = False
        self._alarm: Timer | None = None
        _CAPACITY.set(spool.max_bytes)
        _BYTES.set_function(lambda: spool.size)
        _EVENTS.set_function(self._unsent)
        _AGE.set_function(lambda: max(time.time() - spool.oldest_time, 0.0) if spool.events else 0.0)
        self._sending = Deferred.fromCoroutine(self._send())

    def add(self, done: Done | None) -> None:
        """One more event is in the spool. `done` is told when its request may go on."""
        self._spooled += 1
        if self._due == _NEVER:
            self._due = self._clock.seconds() + self._max_wait
            self._wake()
        elif self._due != _NOW and self._has_full_batch():
            self._due = _NOW
            self._wake()
        if done and self._waiters:
            self._waiters.wait_for(self._spooled, done)
        else:
            tell(done, True)

    def make_room(self) -> None:
        """A full spool must still take the end of the trail."""
        self._spool.max_bytes += _ROOM_FOR_LAST_EVENTS

    async def drain(self) -> None:
        """No more events will come. Returns once all are sent."""
        self._last_lines_stored = True
        self._wake()
        await self._sending
        await self._worker.run(self._dead_letters.close)

    def close(self) -> int:
        """Stops at once, and returns how many events stay in the spool."""
        self._closed = True
        self._sending.cancel()
        self._batches.close()
        self._spool.unlock()
        return self._unsent()

    def _unsent(self) -> int:
        return self._spooled - self._sent

    def _has_full_batch(self) -> bool:
        return self._unsent() >= self._max_events or self._spool.has_full_segment()

    async def _send(self) -> None:
        while not self._closed and (self._unsent() or not self._last_lines_stored):
            wait = self._next_attempt() - self._clock.seconds()
            try:
                if wait > 0:
                    await self._sleep(min(wait, _IDLE_SECONDS))
                else:
                    await self._send_batch()
            except Outage as outage:
                cause = str(outage)  # the exception itself holds the batch
                log.warning("the webhook is failing, with %d events queued: %s", self._unsent(), cause)
                self._back_off(outage.retry_after)
            except CancelledError:
                return
            except Exception:
                log_bug("sending from the spool")
                self._back_off(0.0)

    def _next_attempt(self) -> float:
        if not self._unsent():
            return _NEVER
        if self._last_lines_stored:
            return min(self._retry_at, self._failed_at + _RETRY_SECONDS_WHILE_CLOSING)
        due = _NOW if self._has_full_batch() else self._due
        return max(due, self._retry_at, self._throttle.ready_at)

    async def _send_batch(self) -> None:
        if self._failed_at != _NOW:
            self._collect_garbage()
        batch: SpoolBatch = await self._worker.run(
            partial(self._spool.read, self._batch_events, self._max_bytes)
        )
        self._due = _NEVER if batch.events == self._unsent() else _NOW
        self._throttle.take(self._clock.seconds())
        if not batch.lines:
            self._losses.lose("webhook", "a file in the spool is damaged or gone", batch.events)
            delivered = False
        elif await self._offer(batch):
            delivered = True
            self._batch_events = min(self._batch_events * 5 // 4 + 1, self._max_events)
        elif batch.events > 1:
            self._batch_events, self._due = batch.events // 2, _NOW
            return
        else:
            delivered = await self._salvage(batch.lines)
        await self._worker.run(partial(self._spool.remove, batch))
        self._sent += batch.events
        if self._failed_at != _NOW:
            log.info("the webhook works again, with %d events queued", self._unsent())
            self._failed_at = self._retry_at = _NOW
            self._backoff.reset()
        if self._waiters:
            self._waiters.release(self._sent, delivered)

    async def _offer(self, batch: SpoolBatch) -> bool:
        try:
            return await self._batches.offer(batch.lines)
        except Outage as outage:
            if outage.too_slow:  # or a slow receiver would be sent the same batch for ever
                self._batch_events = max(batch.events // 2, 1)
            raise

    async def _salvage(self, line: bytes) -> bool:
        """Whether the receiver takes any form of an event that it has refused."""
        taken = await self._batches.salvage(line)
        if taken != line:
            await self._worker.run(partial(self._dead_letters.keep, line))
            self._losses.replace(line, taken)
        if taken is None:
            self._losses.lose("webhook", "the receiver refused it in every form")
        return taken is not None

    def _collect_garbage(self) -> None:
        """A failure leaves its batch in reference cycles. Searching old objects too holds up the loop."""
        now = self._clock.seconds()
        if now - self._collected_at < _LONGEST_BACKOFF_SECONDS:
            gc.collect(1)
        else:
            self._collected_at = now
            gc.collect()

    def _back_off(self, retry_after: float) -> None:
        self._failed_at, self._due = self._clock.seconds(), _NOW
        wait = self._backoff.next_wait(min(retry_after, _LONGEST_RETRY_AFTER_SECONDS))
        self._retry_at = self._failed_at + wait

    async def _sleep(self, seconds: float) -> None:
        """Until the time is up or `_wake` is called."""
        woken: Deferred[None] = Deferred(lambda _: self._alarm.cancel() if self._alarm else None)
        self._alarm = self._clock.callLater(seconds, woken.callback, None)
        await woken

    def _wake(self) -> None:
        if self._alarm and self._alarm.active():
            self._alarm.reset(0)


class _Waiters:
    """Requests that are held for the receiver. After one has timed out, none is until the spool moves."""

    def __init__(self, clock: Clock) -> None:
        self._timed_out = False
        self._clock = clock
        self._waiting: OrderedDict[int, tuple[Done, Timer]] = OrderedDict()

    def wait_for(self, position: int, done: Done) -> None:
        """Each position must be greater than the one before."""
        if self._timed_out:
            tell(done, False)
        else:
            self._waiting[position] = done, self._clock.callLater(BLOCKING_SECONDS, self._time_out, position)

    def release(self, position: int, delivered: bool) -> None:
        """The spool has moved to `position`; `delivered` is the fate of the events that it passed."""
        self._timed_out = False
        while self._waiting and next(iter(self._waiting)) <= position:
            _, (done, timer) = self._waiting.popitem(last=False)
            timer.cancel()
            tell(done, delivered)

    def _time_out(self, position: int) -> None:
        self._timed_out = True
        done, _ = self._waiting.pop(position)
        tell(done, False)
