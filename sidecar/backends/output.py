"""An output: a bounded queue of lines in front of a store, which one thread writes to, a batch at a time.

The log, the webhook's spool and the collector's forwarding are each one of these. TRANSITIONS, at the end,
says what each input does in each state. Only `_write_batch` runs on the thread.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from functools import partial
from typing import Final, Protocol

from twisted.internet.defer import Deferred

from sidecar.audit.chain import ChainWriter
from sidecar.audit.event import Event
from sidecar.audit.event_line import encode_line
from sidecar.backends.forms import decode_events, legacy_line, truncate
from sidecar.backends.journal import OUTPUT_BITS, JournalEntry
from sidecar.backends.losses import Losses, explain
from sidecar.config.settings import OutputSettings
from sidecar.support.clock import Clock, Timer
from sidecar.support.diagnostics import log_bug
from sidecar.support.ledger import Account
from sidecar.support.threads import Jobs, at_most

log: Final = logging.getLogger(__name__)

WRITE_TIMEOUT_SECONDS: Final = 0.8  # leaves the rest of a second for a busy event loop
_LEAST_CLOSING_SECONDS: Final = 0.25  # even with no time left, a healthy disk gets the last lines
_LINK_BYTES: Final = 140  # the most that the chain adds to a line
# What goes into one write. The chain's file must have room for a link to each of these lines, and
# `read_tail` must reach back to the first.
_MOST_LINES: Final = 32
_ENOUGH_BYTES: Final = 256 * 1024

Done = Callable[[bool], None]  # told once whether a line was stored


class OutputState(IntEnum):
    IDLE = auto()
    WRITING = auto()  # the thread has a batch, and further lines queue behind it
    STALLED = auto()  # that has taken too long: no request waits, and what does not fit the queue is lost
    DRAINING = auto()  # shutting down: the queue is written, and new events are lost
    CLOSED = auto()


class OutputInput(IntEnum):
    FLUSH = auto()  # lines are queued, and should go
    WRITTEN = auto()  # the thread has finished its batch
    TIMEOUT = auto()  # a line of that batch has waited for WRITE_TIMEOUT_SECONDS
    DRAIN = auto()
    CLOSE = auto()  # everything is written, or the time for it is up


class LineStore(Protocol):
    """A place that keeps lines: a log file, a pipe or the spool. Every method may block."""

    def append(self, lines: Sequence[bytes]) -> int:
        """Stores one or more lines from the front and returns how many. OSError means that it stored none."""

    def sync(self) -> None:
        """Returns once what was appended would outlast a power cut, or raises OSError."""

    def tail(self) -> bytes:
        """The last lines that were stored, all of the last `append` among them, if they can be read back."""

    def close(self) -> None: ...


class StoreReader(Protocol):
    """What takes lines out of the store again. The webhook's Sender is one, and describes the methods."""

    def add(self, done: Done | None) -> None: ...
    def make_room(self) -> None: ...
    async def drain(self) -> None: ...
    def close(self) -> int: ...


class QueuedLine:
    """One event's line. Its bytes are charged to `user` until it is stored or has failed."""

    def __init__(self, line: bytes, user: str, done: Done | None, entry: JournalEntry | None = None) -> None:
        self.line, self.user, self.done, self.entry = line, user, done, entry
        self.signed = False  # one of the sidecar's own events
        self.relayed = False  # another process made it, and is to be told only once it is synced
        self.stored = False
        self.failure = ""

    @property
    def is_retried(self) -> bool:
        """Whoever queued it tries again after a failure, which therefore is no loss."""
        return self.signed or self.relayed


class Output:
    """Only the event loop may call it. No method raises for a fault of the store or of an event."""

    def __init__(
        self,
        name: str,
        settings: OutputSettings,
        store: LineStore,
        clock: Clock,
        worker: Jobs,
        memory: Account,
        losses: Losses,
        reader: StoreReader | None = None,
    ) -> None:
        self.name, self.store, self.chain = name, store, losses.chains.get(name)
        self.bit = OUTPUT_BITS[name]
        self.strict = settings.mode == "blocking-strict"
        self.legacy = settings.format == "legacy"
        self.state = OutputState.IDLE
        self.stored_lines = 0
        self._max_event_bytes, self._max_events = settings.max_event_bytes, settings.batch_buffer_size
        self._clock, self._worker, self._memory = clock, worker, memory
        self._losses, self._reader = losses, reader
        self._queued: list[QueuedLine] = []
        self._writing: list[QueuedLine] = []
        self._queued_since = self._writing_since = 0.0  # when the oldest line of each began to wait
        self._timer: Timer | None = None
        self._drained: Deferred[None] = Deferred()

    @property
    def stalled(self) -> bool:
        return self.state is OutputState.STALLED

    def put(
        self,
        event: Event,
        line: bytes,
        done: Done | None = None,
        entry: JournalEntry | None = None,
        reserved: bool = False,
    ) -> bool:
        """Queues a request's event for the next `flush`. False: it is lost, and `done` will not be called."""
        try:
            shaped = self._shape(event, line)
        except Exception as error:
            return self.lose(explain(error), entry)
        if not shaped:
            return self.lose(
                f"no form of it fits --audit-{self.name}-truncate-max-event-size", entry, "truncate"
            )
        user = event.user.username
        if self.state is not OutputState.IDLE and (
            refusal := self._refusal(user, len(shaped), bool(done or entry), reserved)
        ):
            return self.lose(refusal, entry)
        self._enqueue(QueuedLine(shaped, user, done, entry))
        return True

    def put_own(self, event: Event, done: Done) -> None:
        """Queues one of the sidecar's own events, which is signed and is never refused or truncated."""
        queued = QueuedLine(legacy_line(event) if self.legacy else encode_line(event), "", done)
        queued.signed = True
        self._enqueue(queued)

    async def append(self, lines: Sequence[bytes]) -> int:
        """Stores lines that another process made. Returns how many, from the front, outlast a power cut."""
        if not lines or self.state >= OutputState.DRAINING:
            return 0
        finished: Deferred[bool] = Deferred()
        batch = [QueuedLine(self._reshape(line), "", None) for line in lines]
        batch[-1].done = finished.callback
        for queued in batch:
            queued.relayed = True
            self._enqueue(queued)
        self.flush()
        await finished
        return len([queued for queued in batch if queued.stored and not queued.failure])

    def lose(self, cause: str, entry: JournalEntry | None, plugin: str = "") -> bool:
        """Counts an event that will not be queued. Returns False, as `put` then does."""
        lost = QueuedLine(b"", "", None, entry)
        lost.failure = cause
        self._settle([lost], plugin)
        return False

    def flush(self) -> None:
        if self._queued:
            self.handle(OutputInput.FLUSH)

    def flushed(self) -> Deferred[None]:
        """Fires when the thread has finished the batch that it has now, or else the queue."""
        self.flush()
        return self._worker.run(lambda: None)

    async def close(self, timeout: float) -> int:
        """Writes and sends for at most `timeout` seconds, and returns how many events are still queued."""
        await at_most(
            self._clock, max(timeout, _LEAST_CLOSING_SECONDS), Deferred.fromCoroutine(self._drain())
        )
        unwritten = len(self._unwritten())
        self.handle(OutputInput.CLOSE)
        left = unwritten + (self._reader.close() if self._reader else 0)
        log.log(
            logging.WARNING if left else logging.INFO, "%d events remain queued for the %s", left, self.name
        )
        return left

    def handle(self, what: OutputInput) -> None:
        if transition := TRANSITIONS[self.state].get(what):
            self.state, action = transition
            if action:
                action(self)

    def _shape(self, event: Event, line: bytes) -> bytes:
        """The event in the form that the operator chose for this output, or nothing if none fits."""
        room = self._max_event_bytes - (_LINK_BYTES if self.chain else 0)
        if self._max_event_bytes and len(line) > room:
            if not (truncated := truncate(event, room)):
                return b""
            event, line = truncated
        return legacy_line(event) if self.legacy else line

    def _reshape(self, line: bytes) -> bytes:
        """Another process's line changes only if a flag asks, and is never dropped."""
        if self.legacy or 0 < self._max_event_bytes < len(line):
            for event in decode_events(line):
                return self._shape(event, line) or (legacy_line(event) if self.legacy else line)
        return line

    def _refusal(self, user: str, size: int, is_write: bool, reserved: bool) -> str:
        if self.state >= OutputState.DRAINING:
            return "it came after shutdown"
        if self.stalled:
            # A queue that one user has filled still takes the events of others, while there is memory.
            too_many = len(self._writing) + len(self._queued) >= self._max_events
            holds_much = self._memory.held_by(user) * 4 >= self._memory.held
            full = (too_many and holds_much) or not (reserved or self._memory.has_room(user, size))
        else:  # writers wait for a working disk, but nothing else holds back a flood of reads
            ledger = self._memory.ledger
            full = not is_write and ledger.free < 0 and self._memory.held_by(user) > ledger.size // 64
        return "its output is stalled and the queue is full" if full else ""

    def _enqueue(self, queued: QueuedLine) -> None:
        if not self._queued:
            self._queued_since = self._clock.seconds()
        self._queued.append(queued)
        self._memory.charge(queued.user, len(queued.line))

    def _unwritten(self) -> list[QueuedLine]:
        return [each for each in self._writing + self._queued if not (each.stored or each.is_retried)]

    def _settle(self, lines: list[QueuedLine], plugin: str = "") -> None:
        """The end of every line: gives back its memory and its journal entry, and tells whoever waits."""
        # Counted first, or a kill could leave a write with neither an event nor a loss.
        if causes := [each.failure for each in lines if each.failure and not each.is_retried]:
            for cause, events in Counter(causes).items():
                self._losses.lose(self.name, cause, events, plugin)
        for queued in lines:
            self._memory.charge(queued.user, -len(queued.line))
            if queued.entry:
                queued.entry.release(self.bit)
            self.stored_lines += queued.stored
            if queued.stored and self._reader:
                self._reader.add(None if queued.is_retried else _take_done(queued))
            tell(_take_done(queued), queued.stored and not queued.failure)

    def _check_timeout(self) -> None:
        """One timer serves many batches, since setting and cancelling one for each would cost more."""
        self._worker.deliver()  # it may have been the loop that was slow
        self._timer = None
        left = self._writing_since + WRITE_TIMEOUT_SECONDS - self._clock.seconds()
        if left <= 0:
            self.handle(OutputInput.TIMEOUT)
        elif self._writing:
            self._timer = self._clock.callLater(left, self._check_timeout)

    async def _drain(self) -> None:
        if self._reader:
            self._reader.make_room()
        self.handle(OutputInput.DRAIN)
        await self._drained
        if self._reader:
            await self._reader.drain()
        try:
            await self._worker.run(self.store.close)
        except OSError as error:
            log.error("cannot sync the %s: %s", self.name, error.strerror)

    # The actions of TRANSITIONS.

    def _write(self) -> None:
        self._writing, self._queued, self._writing_since = self._queued, [], self._queued_since
        if self._timer is None:
            left = self._writing_since + WRITE_TIMEOUT_SECONDS - self._clock.seconds()
            self._timer = self._clock.callLater(max(left, 0.0), self._check_timeout)
        job = partial(_write_batch, self._writing, self.store, self.chain, self.bit)
        self._worker.submit(job, lambda _: self.handle(OutputInput.WRITTEN))

    def _settle_and_flush(self) -> None:
        batch, self._writing = self._writing, []
        self._settle(batch)
        self.flush()

    def _stall(self) -> None:
        log.warning("the %s is stalled; events wait in memory", self.name)
        for queued in self._writing + self._queued:
            if not queued.is_retried:
                tell(_take_done(queued), False)

    def _recover(self) -> None:
        self._queued_since = self._clock.seconds()  # nobody waits for the lines that are queued so far
        self._settle_and_flush()

    def _write_the_rest(self) -> None:
        self._settle_and_flush()
        if self._queued:
            self._write()
        else:
            self._drained.callback(None)

    def _give_up(self) -> None:
        """Journal entries stay, so that the next start writes an event for each write that is lost here."""
        self._worker.stop()
        if self._timer and self._timer.active():  # it may be the timer that has delivered the last result
            self._timer.cancel()
        if unwritten := self._unwritten():
            self._losses.lose(self.name, "its output did not catch up before shutdown", len(unwritten))
        for queued in self._writing + self._queued:
            tell(_take_done(queued), False)
        if self.chain:
            self.chain.close()


def lines_within(lines: Sequence[bytes], room: float) -> int:
    """How many lines from the front fit in `room` bytes. The first always counts."""
    size = 0
    for index, line in enumerate(lines):
        size += len(line)
        if size > room:
            return index or 1
    return len(lines)


def tell(done: Done | None, stored: bool) -> None:
    """A fault in one request's callback must not keep the others waiting."""
    try:
        if done:
            done(stored)
    except Exception:
        log_bug("ending a request whose event was stored")


def _take_done(queued: QueuedLine) -> Done | None:
    done, queued.done = queued.done, None
    return done


def _write_batch(batch: list[QueuedLine], store: LineStore, chain: ChainWriter | None, bit: int) -> None:
    """Leaves each line either `stored` or with a `failure`."""
    position, most_lines = 0, _MOST_LINES
    while position < len(batch):
        try:
            position += _write_some(batch[position : position + most_lines], store, chain, bit)
        except Exception as error:
            if chain:
                chain.abandon()
            while batch[position].stored:
                position += 1
            if batch[position].relayed:  # the rest must wait, so that a retry keeps their order
                _refuse(batch[position:], error)
                break
            batch[position].failure = explain(error)
            position += 1
            most_lines = 1  # or each further failure would have the lines behind it hashed again
    if batch[0].relayed:
        try:
            store.sync()
        except Exception as failure:
            _refuse(batch, failure)


def _write_some(batch: list[QueuedLine], store: LineStore, chain: ChainWriter | None, bit: int) -> int:
    """Stores lines from the front, in one write if the store can, and returns how many."""
    lines: list[bytes] = []
    size = stored = 0
    for queued in batch:
        lines.append(chain.link(queued.line, queued.signed) if chain else queued.line)
        size += len(queued.line)
        if size >= _ENOUGH_BYTES:
            break
    if chain:
        chain.before_storing()
    while stored < len(lines):
        count = store.append(lines[stored:])
        # At once, since after a kill only the last write can be read back, and from a pipe not even that.
        for queued in batch[stored : stored + count]:
            queued.stored = True
            if queued.entry:
                queued.entry.mark_finished(bit)
        if chain:
            chain.stored(count)
        stored += count
    return stored


def _refuse(relayed: list[QueuedLine], error: Exception) -> None:
    cause = explain(error)
    log.error("cannot store %d event(s), which will be offered again: %s", len(relayed), cause)
    for queued in relayed:
        queued.failure = cause


Transition = tuple[OutputState, Callable[[Output], None] | None]

# The next state, and what is done on entering it. An input that a state does not list is ignored there.
TRANSITIONS: Final[dict[OutputState, dict[OutputInput, Transition]]] = {
    OutputState.IDLE: {
        OutputInput.FLUSH: (OutputState.WRITING, Output._write),
        OutputInput.DRAIN: (OutputState.DRAINING, Output._write_the_rest),
    },
    OutputState.WRITING: {
        OutputInput.WRITTEN: (OutputState.IDLE, Output._settle_and_flush),
        OutputInput.TIMEOUT: (OutputState.STALLED, Output._stall),
        OutputInput.DRAIN: (OutputState.DRAINING, None),
    },
    OutputState.STALLED: {
        OutputInput.WRITTEN: (OutputState.IDLE, Output._recover),
        OutputInput.DRAIN: (OutputState.DRAINING, None),
    },
    OutputState.DRAINING: {
        OutputInput.WRITTEN: (OutputState.DRAINING, Output._write_the_rest),
        OutputInput.CLOSE: (OutputState.CLOSED, Output._give_up),
    },
    OutputState.CLOSED: {},
}
