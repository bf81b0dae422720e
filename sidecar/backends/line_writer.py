"""A backend as the event loop sees it: a bounded queue in front of a thread that does the file I/O."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Final

from twisted.internet.defer import Deferred

from sidecar.backends.backend import LineStore, report_lost
from sidecar.backends.chain_writer import ChainWriter
from sidecar.backends.journal import BACKEND_BITS, Journal
from sidecar.backends.line_batch import LineBatch, QueuedLine, explain
from sidecar.net.reactor import Reactor
from sidecar.support.clock import Timer
from sidecar.support.diagnostics import log_bug
from sidecar.support.io_thread import IoThread

log: Final = logging.getLogger(__name__)

PATIENCE_SECONDS: Final = 0.8  # leaves the rest of a second for a busy event loop
# A healthy disk takes microseconds, and waiting for it is cheaper than another turn of the loop.
_BRIEF_WAIT_MS: Final = 5
# The queue may exceed its share of memory by this factor. A burst of large writes alone fills the share, and
# would otherwise lose events to the shortest stall.
_BURST_FACTOR: Final = 3
_LEAST_CLOSING_SECONDS: Final = 0.25


class LineWriter:
    """Queues lines, and has one batch at a time stored. Only the event loop may call it.

    It is `stalled` from when a line has waited out its patience until the batch in progress is done.
    Nobody is kept waiting meanwhile, and what does not fit in the queue is lost and counted.
    """

    def __init__(
        self, name: str, reactor: Reactor, store: LineStore, *, max_events: int, max_bytes: int
    ) -> None:
        self.name, self.store = name, store
        self.bit = BACKEND_BITS[name]
        self.stalled = False
        self.stored_lines = 0
        self.chain: ChainWriter | None = None
        self.journal: Journal | None = None
        self.on_loss: Callable[[str, int], None] = lambda cause, events: None
        # A line that was stored, and the other form of it or None that the receiver took in its place.
        self.on_replaced: Callable[[bytes, bytes | None], None] = lambda line, substitute: None
        self._reactor, self._max_events, self._max_bytes = reactor, max_events, max_bytes
        self._queued: LineBatch | None = None
        self._writing: LineBatch | None = None
        self._waited_for = False  # whether `wait_briefly` has had its chance with this batch
        self._patience: Timer | None = None
        self._closing = False
        self._io_thread = IoThread(name)
        reactor.addReader(self._io_thread)

    def put(
        self, line: bytes, done: Callable[[bool], None] | None = None, note: int = 0, own: bool = False
    ) -> bool:
        """Queues a line for the next `start`. False means that it is lost, and `done` will not be called."""
        batch = self._queued
        if not own and (batch or self._writing or self._closing) and (refusal := self._refusal()):
            self.lose(refusal, 1, note)
            return False
        if batch is None:
            batch = self._queued = LineBatch(
                self.store, self.chain, self.journal, self.bit, self._reactor.seconds()
            )
        batch.lines.append(QueuedLine(line, done, note, own))
        batch.size += len(line)
        return True

    def start(self) -> None:
        """Hands the queue to the thread, unless that is still busy with the last batch."""
        batch = self._queued
        if batch and not self._writing:
            self._queued, self._writing = None, batch
            self._waited_for = self._io_thread.unfinished > 0
            self._io_thread.submit(batch.store, self._finish)

    def wait_briefly(self) -> None:
        """Finishes the batch at once if the disk is quick. Otherwise it is left to the reactor."""
        batch = self._writing
        if batch and not self._waited_for:
            self._waited_for = True
            self._io_thread.deliver(_BRIEF_WAIT_MS)
        batch = self._writing
        if batch and not (self._patience or self.stalled):
            left = batch.queued_at + PATIENCE_SECONDS - self._reactor.seconds()
            self._patience = self._reactor.callLater(max(left, 0.0), self._lose_patience)

    def has_backlog(self) -> bool:
        """Whether so many stored lines have yet to be sent on that they should go without delay."""
        return False

    def lose(self, cause: str, events: int = 1, note: int = 0, plugin: str = "") -> None:
        report_lost(plugin or self.name, cause, events)
        self.on_loss(cause, events)
        if note and self.journal:
            self.journal.release(note, self.bit)

    def in_thread(self, job: Callable[[], Any]) -> Deferred[Any]:
        """Runs other file I/O of this backend, in order with its writes."""
        outcome: Deferred[Any] = Deferred()
        self._io_thread.submit(
            job,
            lambda result: (
                outcome.errback(result) if isinstance(result, Exception) else outcome.callback(result)
            ),
        )
        return outcome

    def append_synced(self, lines: Sequence[bytes]) -> Deferred[int]:
        """Stores lines as they are, and fires with how many from the front would outlast a power cut."""

        def finish(counts: tuple[int, int]) -> int:
            self.stored_lines += counts[0]
            self._lines_stored()
            return counts[1]

        return self.in_thread(lambda: self._append_and_sync(lines)).addCallback(finish)

    async def close(self, timeout: float) -> int:
        """Flushes for at most `timeout` seconds, and returns how many events are still queued."""
        self._closing = True
        await self._within(timeout, Deferred.fromCoroutine(self._close_store()))
        self._reactor.removeReader(self._io_thread)
        self._io_thread.stop()
        if self._patience:
            self._patience.cancel()
        self._stall()
        left = sum(not each.own for batch in self._batches() for each in batch.lines[batch.finished :])
        if left:
            self.lose("its output did not catch up before shutdown", left)
        return left

    def _lines_stored(self) -> None:
        """Called after `stored_lines` may have risen."""

    def _refusal(self) -> str:
        if self._closing:
            return "it came after shutdown"
        events = size = 0
        for batch in self._writing, self._queued:
            if batch:
                events, size = events + len(batch.lines) - batch.finished, size + batch.size
        full = size >= self._max_bytes * _BURST_FACTOR or (self.stalled and events >= self._max_events)
        return "its output is stalled and the queue is full" if full else ""

    def _finish(self, _: object) -> None:
        batch, self._writing = self._writing, None
        assert batch
        if self._patience:
            self._patience.cancel()
            self._patience = None
        if self.stalled and self._queued:
            self._queued.queued_at = self._reactor.seconds()  # nobody waits for its lines so far
        self.stalled = False
        failures: Counter[str] | None = None
        for queued in batch.lines:
            if not queued.failure:
                self.stored_lines += 1
            elif not queued.own:
                failures = failures or Counter()
                failures[queued.failure] += 1
            if queued.done:
                _tell(queued, not queued.failure)
        if failures:
            for cause, events in failures.items():
                self.lose(cause, events)
            for queued in batch.lines:  # only now, or a kill could leave a write with no event and no loss
                if queued.failure and queued.note and self.journal:
                    self.journal.release(queued.note, self.bit)
        self._lines_stored()
        if self._queued:
            self.start()
            self._waited_for = True  # the disk is behind, and the loop has other work
            self.wait_briefly()

    def _lose_patience(self) -> None:
        overdue, self._patience = self._writing, None
        self._io_thread.deliver()  # it may have been the loop that was slow
        if self._writing is overdue:
            log.warning("the %s is stalled; events wait in memory", self.name)
            self._stall()

    def _stall(self) -> None:
        self.stalled = True
        for batch in self._batches():
            for queued in list(batch.lines):
                if not queued.own:
                    _tell(queued, False)

    def _batches(self) -> list[LineBatch]:
        return [batch for batch in (self._writing, self._queued) if batch]

    def _append_and_sync(self, lines: Sequence[bytes]) -> tuple[int, int]:
        """How many lines were stored, and how many are synced."""
        stored = 0
        try:
            try:
                while stored < len(lines):
                    stored += self.store.append(lines[stored:])
            except Exception as error:
                log.error("the %s cannot take events: %s", self.name, explain(error))
            self.store.sync()
        except OSError as error:
            log.error("cannot sync the %s: %s", self.name, error.strerror)
            return stored, 0
        return stored, stored

    async def _drain(self) -> None:
        while self._queued or self._writing:
            self.start()
            await self.in_thread(lambda: None)

    async def _close_store(self) -> None:
        await self._drain()
        try:
            await self.in_thread(self.store.close)
        except OSError as error:
            log.error("cannot sync the %s: %s", self.name, error.strerror)

    def _within(self, timeout: float, work: Deferred[None]) -> Deferred[None]:
        """Fires when the work is done or the time is up. A cancel would not do: it can be swallowed."""
        ended: Deferred[None] = Deferred()

        def end(_: object = None) -> None:
            if not ended.called:
                if deadline.active():
                    deadline.cancel()
                ended.callback(None)

        # Even with no time left, a healthy disk gets a moment for the last lines.
        deadline = self._reactor.callLater(max(timeout, _LEAST_CLOSING_SECONDS), end)
        work.addBoth(end)
        return ended


def _tell(queued: QueuedLine, stored: bool) -> None:
    """A fault in one request's callback must not keep the others waiting."""
    done, queued.done = queued.done, None
    try:
        if done:
            done(stored)
    except Exception:
        log_bug("ending a request whose event was stored")
