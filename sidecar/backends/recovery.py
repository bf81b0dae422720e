"""The final events of writes that were in flight when the last process was killed."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from typing import Final

import msgspec
from msgspec.structs import replace

from sidecar.audit.annotations import EVENT_ID, INCOMPLETE
from sidecar.audit.event import Event, ResponseStatus
from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.backends.configured import ConfiguredBackend
from sidecar.backends.journal import Journal
from sidecar.support.clock import now

log: Final = logging.getLogger(__name__)

_CAUSE: Final = "the sidecar ended before it recorded the outcome"


def recover_writes(
    journal: Journal, backends: list[ConfiguredBackend], encode: Callable[[Event], bytes]
) -> None:
    """Queues a final event for each noted write, in each backend that lacks one. It may block."""
    notes = [(note, bits, _final_event(line)) for note, bits, line in journal.inherited()]
    if not notes:
        return
    log.warning("%d write(s) were in flight when the last process ended", len(notes))
    for backend in backends:
        writer, finished = backend.writer, set()
        with contextlib.suppress(OSError):
            finished = _finished_requests(writer.store.tail())
        for note, bits, event in notes:
            if not event:
                writer.lose("its note in the journal is damaged", 1, note)
            elif bits & writer.bit and _request_key(event) not in finished:
                backend.put(event, encode(event), None, note)
            else:
                journal.release(note, writer.bit)
    no_longer_configured = ~sum(backend.writer.bit for backend in backends)
    for note, _, _ in notes:
        journal.release(note, no_longer_configured)


def _final_event(noted: bytes) -> Event | None:
    """The event for a note in the journal, or None if the note is damaged."""
    for event in _events(noted):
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
                EVENT_ID: hashlib.sha256(noted).hexdigest()[:32],
                INCOMPLETE: _CAUSE,
            },
        )
    return None


def _request_key(event: Event) -> tuple[str, str]:
    """What tells requests apart. A caller can repeat an audit ID, but not its time of arrival."""
    return event.audit_id, event.request_received_timestamp


def _finished_requests(lines: bytes) -> set[tuple[str, str]]:
    """The requests that have a final event in these lines. A kill can come before its note is released."""
    return {_request_key(event) for event in _events(lines) if event.stage in FINAL_STAGES}


def _events(lines: bytes) -> Iterator[Event]:
    for line in lines.split(b"\n"):
        with contextlib.suppress(ValueError, RecursionError):
            yield msgspec.json.decode(line, type=Event)
