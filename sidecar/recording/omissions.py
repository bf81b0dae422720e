"""What an event says about the bodies that it lacks, and the counters that go with that."""

from typing import Final

from sidecar.audit.annotations import BODY_OMITTED, CONTENT_MISSING
from sidecar.audit.event import NO_OBJECT, Event
from sidecar.audit.event_line import encode_line
from sidecar.codec.decoding import TOO_LARGE, larger_than
from sidecar.recording.capture import Captures
from sidecar.recording.fair_queue import Priority
from sidecar.recording.findings import answers_with_an_object
from sidecar.recording.job import Findings, Job
from sidecar.support.metrics import Tally

_LIMITED: Final = {Priority.READ: "reads", Priority.REFUSED: "refused requests"}
# For this annotation, and for those that a backend adds.
_SPARE_BYTES: Final = 1024

_OMITTED: Final = Tally(
    "audit_sidecar_bodies_omitted", "Bodies that the policy asks for and an event lacks."
).counts
_CONTENT_MISSING: Final = Tally(
    "audit_sidecar_writes_missing_content", "Successful writes of which neither body is recorded in full."
).counts


def withhold_bodies(job: Job) -> dict[str, str]:
    """Removes the bodies of a caller without credentials, except a refusal's Status. Says what is missing."""
    wanted = {
        "request": job.request and job.record_request,
        "response": job.response and job.record_response and answers_with_an_object(job.info, job.code),
    }
    job.request, job.response = None, job.response if job.code >= 400 else None
    job.record_request = job.record_response = False
    return {side: "the caller has no credentials" for side, is_wanted in wanted.items() if is_wanted}


def note_omissions(found: Findings, captures: Captures, withheld: dict[str, str], priority: Priority) -> None:
    if CONTENT_MISSING in found.annotations:
        _CONTENT_MISSING[()] += 1
    if not found.omitted and not withheld:
        return
    for side, capture in ("request", captures.request), ("response", captures.response):
        reason = withheld.get(side) or found.omitted.get(side)
        if reason and capture is not None:
            if side not in withheld:
                reason = capture.shortfall or reason
            if reason.startswith(TOO_LARGE) and priority in _LIMITED:
                reason += f", the limit for {_LIMITED[priority]} ({capture.seen} bytes were sent)"
            _note(found.annotations, side, reason)


def fit_event(event: Event, limit: int, priority: Priority) -> None:
    """Takes bodies out of the event of a read or a refused request, the larger first, until it fits."""
    while event.request_object is not NO_OBJECT or event.response_object is not NO_OBJECT:
        if len(encode_line(event)) + _SPARE_BYTES <= limit:
            return
        size = max(len(event.request_object), len(event.response_object))
        if size == len(event.request_object):
            side, event.request_object = "request", NO_OBJECT
        else:
            side, event.response_object = "response", NO_OBJECT
        reason = f"the event would be {larger_than(limit)}, the limit for {_LIMITED[priority]}"
        _note(event.annotations, side, f"{reason} (the body has {size} bytes)")


def _note(annotations: dict[str, str], side: str, reason: str) -> None:
    _OMITTED[()] += 1
    earlier = annotations.get(BODY_OMITTED)
    annotations[BODY_OMITTED] = f"{earlier}; {side}: {reason}" if earlier else f"{side}: {reason}"
