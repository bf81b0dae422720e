"""The final events of writes that were in flight when the last process was killed."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from sidecar.audit.annotations import EVENT_ID, INCOMPLETE
from sidecar.audit.event import Event, ResponseStatus
from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.backends.forms import decode_events, legacy_opening
from sidecar.backends.journal import Journal
from sidecar.backends.output import Output
from sidecar.support.clock import now

log: Final = logging.getLogger(__name__)

_CAUSE: Final = "the sidecar ended before it recorded the outcome"


def recover_writes(journal: Journal, outputs: list[Output], encode: Callable[[Event], bytes]) -> None:
    """Queues a final event for each write in the journal, in each output that lacks one. It may block."""
    writes = [(entry, _final_event(line)) for entry, line in journal.inherited]
    journal.inherited.clear()
    if not writes:
        return
    log.warning("%d write(s) were in flight when the last process ended", len(writes))
    unneeded = ~sum(output.bit for output in outputs)
    for entry, _ in writes:
        entry.release(unneeded)
    for output in outputs:
        is_finished = _finished_in(output)
        for entry, event in writes:
            if not event:
                output.lose("its note in the journal is damaged", entry)
            elif entry.outputs & output.bit and not is_finished(event):
                output.put(event, encode(event), None, entry)
            else:
                entry.release(output.bit)


def _final_event(line: bytes) -> Event | None:
    """The event for a line of the journal, or None if that is damaged."""
    for event in decode_events(line):
        return replace(
            event,
            stage=Stage.RESPONSE_COMPLETE,
            # Receivers take an event without a code for a success.
            response_status=ResponseStatus(
                metadata={},
                status="Failure",
                message=f"{_CAUSE}; the server may have carried out the request",
                reason="InternalError",
                code=500,
            ),
            stage_timestamp=now(),
            # The ID stays the same if another kill makes a later start write this event again.
            annotations={
                **event.annotations,
                EVENT_ID: hashlib.sha256(line).hexdigest()[:32],
                INCOMPLETE: _CAUSE,
            },
        )
    return None


def _finished_in(output: Output) -> Callable[[Event], bool]:
    """A test for a final event among the last lines, since a kill can come before the journal hears of one.

    A caller can repeat an audit ID, but not its time of arrival.
    """
    tail = b""
    with contextlib.suppress(OSError):
        tail = output.store.tail()
    if output.legacy:
        return lambda event: any(legacy_opening(event, stage) in tail for stage in FINAL_STAGES)
    finished = {
        (each.audit_id, each.request_received_timestamp)
        for each in decode_events(tail)
        if each.stage in FINAL_STAGES
    }
    return lambda event: (event.audit_id, event.request_received_timestamp) in finished
