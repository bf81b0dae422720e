"""Hands each event to every backend, and tells the request whether to wait."""

import base64
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Final

from twisted.internet.defer import Deferred, gatherResults

from sidecar.audit.annotations import PUBLIC_KEY
from sidecar.audit.event import Event
from sidecar.audit.event_line import encode_line
from sidecar.audit.key import AuditKey
from sidecar.backends.chain_writer import ChainWriter
from sidecar.backends.configured import ConfiguredBackend
from sidecar.backends.journal import Journal
from sidecar.backends.line_batch import explain
from sidecar.backends.line_writer import LineWriter
from sidecar.backends.own_events import OwnEvents
from sidecar.backends.recovery import recover_writes
from sidecar.backends.truncate import smaller_forms
from sidecar.support.clock import Clock, Timer
from sidecar.support.metrics import Tally

log: Final = logging.getLogger(__name__)

STATE_DIRECTORY: Final = "trail-v1"
CHECKPOINT_SECONDS: Final = 4.0  # two of these, with a write in between, stay under ten seconds

# An event that holds up no request waits this long to share a write with others, unless it is large.
_SHARING_SECONDS: Final = 0.01
_LARGEST_SHARING: Final = 64 * 1024
_LARGEST_WHOLE_NOTE: Final = 16 * 1024

_EVENTS: Final = Tally("apiserver_audit_event", "Events handed to the backends, delivered or not.").counts
_REJECTED: Final = Tally(
    "apiserver_audit_requests_rejected", "Requests refused in blocking-strict mode."
).counts


class _Countdown:
    """Calls back once every backend that took an event has answered."""

    def __init__(self, finished: Callable[[], object]) -> None:
        self.remaining = 0
        self.all_stored = True
        self._finished = finished

    def answer(self, stored: bool) -> None:
        self.all_stored = self.all_stored and stored
        self.remaining -= 1
        if not self.remaining:
            self._finished()


class Backends:
    """All backends as one.

    No method raises for a backend's fault, and no callback is made before the call that gave it has returned.
    The events of one turn of the event loop are written together, from `at_end_of_turn`.
    """

    def __init__(self, clock: Clock, backends: Sequence[ConfiguredBackend]) -> None:
        self.strict = any(backend.strict for backend in backends)
        self.at_end_of_turn: Callable[[Callable[[], None]], object] = partial(clock.callLater, 0)
        self._clock, self._backends = clock, list(backends)
        self._annotations: dict[str, str] = {}
        self._bits = sum(backend.writer.bit for backend in backends)
        self._journal: Journal | None = None
        self._own_events: list[OwnEvents] = []
        self._checkpoints: Timer | None = None
        self._flush_is_due = self._flush_is_timed = False

    def start(
        self, state_dir: Path, key: AuditKey, *, annotations: dict[str, str], settings: dict[str, str]
    ) -> None:
        """Begins the chains, the journal and the sidecar's own events.

        Every event gets the `annotations`, and the start event gets the `settings` too.
        """
        self._annotations = annotations
        public_key = base64.b64encode(key.public_key.public_bytes_raw()).decode()
        journal = self._journal = Journal(state_dir / STATE_DIRECTORY / "journal")
        for backend in self._backends:
            writer = backend.writer
            if not backend.reformat:  # a line of the legacy format has no place for a link
                writer.chain = ChainWriter(
                    state_dir / STATE_DIRECTORY / f"{writer.name}.chain", writer.name, key
                )
            writer.journal, writer.on_loss = journal, partial(self._note_loss, f"the {writer.name}")
            encode = partial(self._encode_own, backend, public_key)
            self._own_events.append(OwnEvents(self._clock, writer, encode))
            self._own_events[-1].start(settings)
        recover_writes(journal, self._backends, partial(self._encode, note=0))
        self._checkpoint()

    def note(self, event: Event) -> int:
        """Notes a write that is about to be forwarded. Pass the result on to `record` or to `forget`."""
        if not self._journal:
            return 0
        line = encode_line(event)
        if len(line) > _LARGEST_WHOLE_NOTE:
            line = encode_line([event, *smaller_forms(event)][-1])
        return self._journal.add(line, self._bits)

    def forget(self, note: int) -> None:
        """Drops the note of a write that is to have no final event."""
        if note and self._journal:
            self._journal.release(note, self._bits)

    def record(self, event: Event, stored: Callable[[], None] | None = None, note: int = 0) -> bool:
        """True: go on at once. False: hold the response until `stored` is called, which happens once."""
        line = self._encode(event, note)
        if not line:
            return True
        countdown = _Countdown(stored) if stored else None
        for backend in self._backends:
            if countdown and not backend.writer.stalled:
                countdown.remaining += backend.put(event, line, countdown.answer, note)
            else:
                backend.put(event, line, None, note)
        if countdown or note or len(line) > _LARGEST_SHARING:
            self._flush_soon()
        elif not self._flush_is_timed:
            self._flush_is_timed = True
            self._clock.callLater(_SHARING_SECONDS, self._timed_flush)
        return not (countdown and countdown.remaining)

    def admit(self, event: Event, omitted: bool, decided: Callable[[bool], None]) -> None:
        """Records a RequestReceived event, and later tells `decided` whether every strict backend has it.

        If the policy has `omitted` that stage, the other backends do not get it.
        """

        def decide() -> None:
            _REJECTED[()] += not countdown.all_stored
            decided(countdown.all_stored)

        countdown: _Countdown = _Countdown(decide)
        line = self._encode(event, 0)
        countdown.all_stored = bool(line)
        for backend in self._backends if line else []:
            done = countdown.answer if backend.strict and not backend.writer.stalled else None
            taken = (backend.strict or not omitted) and backend.put(event, line, done, 0)
            if taken and done:
                countdown.remaining += 1
            elif backend.strict:
                countdown.all_stored = False
        self._flush_soon()
        if not countdown.remaining:
            self._clock.callLater(0, decide)

    def report_loss(self, cause: str, events: int = 1) -> None:
        """Has the trail mention events that were dropped before they came here. `cause` is a constant."""
        for own_events in self._own_events:
            own_events.note_loss(cause, events)

    def report_change(self, kind: str, message: str, annotations: dict[str, str]) -> None:
        """Writes one of the sidecar's own events, ahead of every event that is recorded from now on."""
        for own_events in self._own_events:
            own_events.write(kind, message, annotations)
        self._flush_soon()

    def have_backlog(self) -> bool:
        return any(backend.writer.has_backlog() for backend in self._backends)

    async def close(self, timeout: float) -> None:
        """Flushes all backends side by side, for at most `timeout` seconds."""
        if self._checkpoints:
            self._checkpoints.cancel()
        self._flush()  # so that what it loses is reported before the end
        for own_events in self._own_events:
            own_events.stop()
        self._own_events.clear()
        await gatherResults([Deferred.fromCoroutine(_close(each.writer, timeout)) for each in self._backends])
        if self._journal:
            self._journal.close()

    def _encode(self, event: Event, note: int) -> bytes:
        """The event's line with the annotations that every event has, or nothing after a counted loss."""
        _EVENTS[()] += 1
        try:
            event.annotations.update(self._annotations)
            return encode_line(event)
        except Exception as error:
            cause = explain(error)
            for backend in self._backends:
                backend.writer.lose(cause, 1, note)
            return b""

    def _encode_own(self, backend: ConfiguredBackend, public_key: str, event: Event) -> bytes:
        event.annotations.update(self._annotations | {PUBLIC_KEY: public_key})
        return (backend.reformat or encode_line)(event)

    def _note_loss(self, backend: str, cause: str, events: int) -> None:
        self.report_loss(f"{backend}: {cause}", events)

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.at_end_of_turn(self._flush)

    def _timed_flush(self) -> None:
        self._flush_is_timed = False
        self._flush()

    def _flush(self) -> None:
        self._flush_is_due = False
        for backend in self._backends:
            backend.writer.start()
        for backend in self._backends:
            backend.writer.wait_briefly()

    def _checkpoint(self) -> None:
        self._checkpoints = self._clock.callLater(CHECKPOINT_SECONDS, self._checkpoint)
        for own_events in self._own_events:
            own_events.checkpoint()
        self._flush()


async def _close(writer: LineWriter, timeout: float) -> None:
    queued = await writer.close(timeout)
    if writer.chain:
        writer.chain.close()
    level = logging.WARNING if queued else logging.INFO
    log.log(level, "%d events remain queued for the %s", queued, writer.name)
