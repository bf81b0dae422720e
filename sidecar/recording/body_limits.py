"""Which bodies an event goes without, and what it then says.

Reads and refused requests are cheap to repeat, so without a limit their bodies could rotate the log away.
"""

from typing import Final

from sidecar.audit.annotations import BODY_OMITTED, CONTENT_HIDDEN, CONTENT_MISSING, ESCROW
from sidecar.audit.event import NO_OBJECT, Event
from sidecar.audit.event_line import encode_line
from sidecar.codec.body import MAX_BODY_BYTES, larger_than
from sidecar.codec.document import Cause, Problem
from sidecar.recording.capture import Captures
from sidecar.recording.findings import answers_with_an_object
from sidecar.recording.job import UNANSWERABLE, Findings, Job, Priority
from sidecar.support.cache import Cache
from sidecar.support.clock import Clock
from sidecar.support.metrics import Tally
from sidecar.support.token_bucket import TokenBucket

# A refused request whose bodies are this small is always recorded in full. Larger ones draw on an allowance.
SMALL_REFUSED_BYTES: Final = 8 << 10
REFUSED_BURST_BYTES: Final = 1 << 20
REFUSED_BYTES_PER_SECOND: Final = 4 << 10

# Only an authorized write gets these.
_AUTHORIZED_CODES: Final = (*UNANSWERABLE, 409, 422)

_NO_CREDENTIALS: Final = Problem("the caller has no credentials")
_LIMITED: Final = {Priority.READ: "reads", Priority.REFUSED: "refused requests"}
# For this annotation, and for those that a backend adds.
_SPARE_BYTES: Final = 1024

_OMITTED: Final = Tally(
    "audit_sidecar_bodies_omitted", "Bodies that the policy asks for and an event lacks."
).counts
_CONTENT_MISSING: Final = Tally(
    "audit_sidecar_writes_missing_content", "Successful writes of which neither body is recorded in full."
).counts
_CONTENT_HIDDEN: Final = Tally(
    "audit_sidecar_writes_with_hidden_content",
    "Writes in which a value is hidden for a reason other than its own name or format.",
).counts


def priority_of(writes: bool, code: int) -> Priority:
    if 400 <= code < 500 and not (writes and code in _AUTHORIZED_CODES):
        return Priority.REFUSED
    return Priority.WRITE if writes else Priority.READ


class BodyLimits:
    """The limit on an event's size, and each user's allowance for refused requests."""

    def __init__(self, event_bytes: int, clock: Clock) -> None:
        self.event_bytes = event_bytes
        self.read_bytes = min(event_bytes, MAX_BODY_BYTES)
        self._clock = clock
        self._allowances: Cache[str, TokenBucket] = Cache(
            lambda _user: TokenBucket(REFUSED_BYTES_PER_SECOND, REFUSED_BURST_BYTES)
        )

    def for_body(self, priority: Priority, user: str, size: int) -> int:
        """The most that each body of a request may be once unpacked. `size` is that of both, as sent."""
        if priority is not Priority.REFUSED:
            return MAX_BODY_BYTES if priority is Priority.WRITE else self.read_bytes
        is_moderate = SMALL_REFUSED_BYTES < size < self.read_bytes
        if is_moderate and self._allowances.get(user).try_take(self._clock.seconds(), size):
            return min(self.read_bytes, 2 * size)
        return SMALL_REFUSED_BYTES


def withhold_bodies(job: Job) -> list[str]:
    """Removes the bodies of a caller without credentials, except a refusal's Status. Says what is missing."""
    wanted = {
        "request": job.request and job.record_request,
        "response": job.response and job.record_response and answers_with_an_object(job.info, job.code),
    }
    job.request, job.response = None, job.response if job.code >= 400 else None
    job.record_request = job.record_response = False
    return [side for side, is_wanted in wanted.items() if is_wanted]


def annotate_omissions(found: Findings, captures: Captures, withheld: list[str], priority: Priority) -> None:
    if CONTENT_MISSING in found.annotations:
        _CONTENT_MISSING[()] += 1
    if CONTENT_HIDDEN in found.annotations:
        _CONTENT_HIDDEN[()] += 1
    if not found.omitted and not withheld:
        return
    for side, capture in ("request", captures.request), ("response", captures.response):
        problem = _NO_CREDENTIALS if side in withheld else found.omitted.get(side)
        if problem is not None and capture is not None:
            if side not in withheld:
                problem = capture.shortfall or problem
            reason = problem.text
            if problem.cause is Cause.TOO_LARGE and priority in _LIMITED:
                reason += f", the limit for {_LIMITED[priority]} ({capture.seen} bytes were sent)"
            _annotate(found.annotations, side, reason)


def fit_event(event: Event, limit: int, priority: Priority) -> None:
    """Takes bodies out of the event of a read or a refused request, the larger first, until it fits."""
    while event.request_object is not NO_OBJECT or event.response_object is not NO_OBJECT:
        if len(encode_line(event)) + _SPARE_BYTES <= limit:
            return
        if event.annotations.pop(ESCROW, None):  # which is of no use without the bodies
            continue
        size = max(len(event.request_object), len(event.response_object))
        if size == len(event.request_object):
            side, event.request_object = "request", NO_OBJECT
        else:
            side, event.response_object = "response", NO_OBJECT
        reason = f"the event would be {larger_than(limit)}, the limit for {_LIMITED[priority]}"
        _annotate(event.annotations, side, f"{reason} (the body has {size} bytes)")


def _annotate(annotations: dict[str, str], side: str, reason: str) -> None:
    _OMITTED[()] += 1
    earlier = annotations.get(BODY_OMITTED)
    annotations[BODY_OMITTED] = f"{earlier}; {side}: {reason}" if earlier else f"{side}: {reason}"
