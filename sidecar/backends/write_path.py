"""The write path: from an event to every output, and back to the request that waits for it.

A write gets a journal entry before it is forwarded. Its final event takes the entry along to each output,
which releases it once the event is stored or counted as lost.
"""

from collections.abc import Callable, Sequence
from typing import Final

from twisted.internet.defer import Deferred, gatherResults

from sidecar.audit.event import Event
from sidecar.audit.event_line import encode_line
from sidecar.backends.forms import smaller_forms
from sidecar.backends.journal import Journal, JournalEntry
from sidecar.backends.losses import Losses, explain
from sidecar.backends.output import Output
from sidecar.backends.own_events import OwnEvents
from sidecar.backends.recovery import recover_writes
from sidecar.support.clock import Clock, repeat
from sidecar.support.diagnostics import log_bug
from sidecar.support.metrics import Tally
from sidecar.support.threads import at_most

CHECKPOINT_SECONDS: Final = 4.0  # two of these, with a write in between, stay under ten seconds

# An event that holds up no request waits this long to share a write with others, unless it is large.
_SHARING_SECONDS: Final = 0.01
_LARGEST_SHARING: Final = 64 * 1024
_LARGEST_WHOLE_ENTRY: Final = 16 * 1024
_LAST_FLUSH_SECONDS: Final = 0.1

_EVENTS: Final = Tally("apiserver_audit_event", "Events handed to the backends, delivered or not.").counts
_REJECTED: Final = Tally(
    "apiserver_audit_requests_rejected", "Requests refused in blocking-strict mode."
).counts


class _Countdown:
    """Calls back once every output that took an event has answered."""

    def __init__(self, finished: Callable[[], object]) -> None:
        self.remaining = 0
        self.all_stored = True
        self._finished = finished

    def answer(self, stored: bool) -> None:
        self.all_stored = self.all_stored and stored
        self.remaining -= 1
        if not self.remaining:
            self._finished()


class WritePath:
    """No method raises for an output's fault, and none calls back before it has returned.

    The events of one turn of the event loop are written together, from `at_end_of_turn`. Each gets the
    `annotations`.
    """

    def __init__(
        self,
        clock: Clock,
        at_end_of_turn: Callable[[Callable[[], None]], object],
        outputs: Sequence[Output],
        journal: Journal,
        losses: Losses,
        own_events: Sequence[OwnEvents],
        annotations: dict[str, str],
    ) -> None:
        self.strict = any(output.strict for output in outputs)
        self._clock, self._at_end_of_turn, self._outputs = clock, at_end_of_turn, list(outputs)
        self._journal, self.losses, self._own_events = journal, losses, list(own_events)
        self._annotations = annotations
        self._bits = sum(output.bit for output in outputs)
        self._flush_is_due = self._flush_is_timed = False

    @property
    def stalled(self) -> bool:
        return any(output.stalled for output in self._outputs)

    def start(self, annotations: dict[str, str]) -> None:
        """Writes the start event, with these further annotations, and the events that a kill left undone."""
        for own_events in self._own_events:
            own_events.start(annotations)
        recover_writes(self._journal, self._outputs, lambda event: self._encode(event, None))
        self._flush()
        repeat(self._clock, CHECKPOINT_SECONDS, self._checkpoint)

    def journal(self, event: Event) -> JournalEntry | None:
        """Enters a write that is about to be forwarded. Pass the entry on to `record`, or release it."""
        line = encode_line(event)
        if len(line) > _LARGEST_WHOLE_ENTRY:
            line = encode_line([event, *smaller_forms(event)][-1])
        return self._journal.add(line, self._bits)

    def record(
        self,
        event: Event,
        stored: Callable[[], None] | None = None,
        entry: JournalEntry | None = None,
        reserved: bool = False,
    ) -> bool:
        """True: go on at once. False: hold the response until `stored` is called, which happens once.

        An event for which memory has been `reserved` is not refused for the lack of it.
        """
        line = self._encode(event, entry)
        if not line:
            return True
        countdown = _Countdown(stored) if stored else None
        for output in self._outputs:
            if countdown and not output.stalled:
                countdown.remaining += output.put(event, line, countdown.answer, entry, reserved)
            else:
                output.put(event, line, None, entry, reserved)
        if countdown or entry or len(line) > _LARGEST_SHARING:
            self._flush_soon()
        elif not self._flush_is_timed:
            self._flush_is_timed = True
            self._clock.callLater(_SHARING_SECONDS, self._timed_flush)
        return not (countdown and countdown.remaining)

    def admit(self, event: Event, omitted: bool, decided: Callable[[bool], None]) -> None:
        """Records a RequestReceived event, and later tells `decided` whether every strict output has it.

        If the policy has `omitted` that stage, the other outputs do not get it.
        """

        def decide() -> None:
            _REJECTED[()] += not countdown.all_stored
            decided(countdown.all_stored)

        countdown: _Countdown = _Countdown(decide)
        line = self._encode(event, None)
        countdown.all_stored = bool(line)
        for output in self._outputs if line else []:
            done = countdown.answer if output.strict and not output.stalled else None
            taken = (output.strict or not omitted) and output.put(event, line, done)
            if taken and done:
                countdown.remaining += 1
            elif output.strict:
                countdown.all_stored = False
        self._flush_soon()
        if not countdown.remaining:
            self._clock.callLater(0, decide)

    def announce(self, kind: str, message: str, annotations: dict[str, str]) -> None:
        """Writes one of the sidecar's own events, ahead of every event that is recorded from now on."""
        for own_events in self._own_events:
            own_events.write(kind, message, annotations)
        self._flush_soon()

    async def close(self, timeout: float) -> None:
        """Writes the stop event, and drains all outputs side by side for at most `timeout` seconds."""
        # What the last events lose must be reported ahead of the stop event.
        flushed = gatherResults([output.flushed() for output in self._outputs])
        await at_most(self._clock, _LAST_FLUSH_SECONDS, flushed)
        for own_events in self._own_events:
            own_events.stop()
        self._own_events.clear()
        await gatherResults([Deferred.fromCoroutine(_close(output, timeout)) for output in self._outputs])
        self._journal.close()

    def _encode(self, event: Event, entry: JournalEntry | None) -> bytes:
        """The event's line with the annotations that every event has, or nothing after a counted loss."""
        _EVENTS[()] += 1
        try:
            event.annotations.update(self._annotations)
            return encode_line(event)
        except Exception as error:
            cause = explain(error)
            for output in self._outputs:
                output.lose(cause, entry)
            return b""

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._at_end_of_turn(self._flush)

    def _timed_flush(self) -> None:
        self._flush_is_timed = False
        self._flush()

    def _flush(self) -> None:
        self._flush_is_due = False
        for output in self._outputs:
            output.flush()

    def _checkpoint(self) -> None:
        for own_events in self._own_events:
            own_events.checkpoint()
        self._flush()


async def _close(output: Output, timeout: float) -> None:
    """A bug in closing one output must not end the process while the other still has events."""
    try:
        await output.close(timeout)
    except Exception:
        log_bug(f"closing the {output.name}")
