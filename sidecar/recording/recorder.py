"""What all audited requests share: the policy, the decoders, the outputs, and the limits on bodies."""

import os
import time
from typing import Final

from sidecar.audit.annotations import BODY_OMITTED, CONTENT_HIDDEN, CONTENT_MISSING, ESCROW
from sidecar.audit.event import NO_OBJECT, Event
from sidecar.audit.event_line import encode_line
from sidecar.audit.key import AuditKey
from sidecar.audit.levels import Level, Stage
from sidecar.audit.policy import Decision, Policy
from sidecar.audit.policy_file import EVERYTHING_AT_METADATA
from sidecar.audit.request_info import RequestInfo
from sidecar.authn.callers import Caller
from sidecar.backends.forms import smaller_forms
from sidecar.backends.write_path import WritePath
from sidecar.codec.body import MAX_BODY_BYTES, larger_than
from sidecar.codec.cpu_budget import Cause, Problem
from sidecar.codec.json_text import encode
from sidecar.config.memory import MemoryAccounts
from sidecar.config.reloading import Reloading
from sidecar.net.reactor import Reactor
from sidecar.recording.body_memory import BodyMemory
from sidecar.recording.capture import Captures
from sidecar.recording.findings import UNANSWERABLE, Findings, Job, Priority, answers_with_an_object
from sidecar.recording.scheduler import DecodeScheduler
from sidecar.redaction.model import FingerprintKey, Redaction
from sidecar.redaction.redactor import Redactor
from sidecar.support.cache import Cache
from sidecar.support.clock import Clock
from sidecar.support.metrics import Tally
from sidecar.support.pacing import TokenBucket

# A failed request that is this small is always recorded in full. A larger one draws on its user's allowance.
SMALL_FAILURE_BYTES: Final = 8 << 10
REFUSED_BURST_BYTES: Final = 1 << 20
FAILED_WRITE_BURST_BYTES: Final = 8 << 20
_REFILL_SECONDS: Final = 256
_NANOSECONDS: Final = {Priority.FAILED_WRITE: 500e6, Priority.REFUSED: 250e6}

# Only an authorized write gets these.
_AUTHORIZED_CODES: Final = (*UNANSWERABLE, 409, 422)

_NO_CREDENTIALS: Final = Problem("the caller has no credentials")
_LIMITED: Final = {
    Priority.FAILED_WRITE: "failed writes",
    Priority.READ: "reads",
    Priority.REFUSED: "refused requests",
}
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

# Enough for probes and a scraper at every stage, and too little to rotate a log or fill a spool.
ANONYMOUS_BURST_BYTES: Final = 1 << 20
ANONYMOUS_BYTES_PER_SECOND: Final = 512

# A failed authentication has no ResponseComplete, so this records only what the server let in.
_OUTCOME_ONLY: Final = Decision(Level.METADATA, frozenset({Stage.REQUEST_RECEIVED, Stage.RESPONSE_STARTED}))

_LEVELS: Final = Tally("apiserver_audit_level", "Policy decisions.", ["level"]).counts
_DROPPED: Final = Tally(
    "audit_sidecar_anonymous_events_dropped", "Events of callers without credentials, beyond their allowance."
).counts


def priority_of(writes: bool, code: int) -> Priority:
    if code < 400:
        return Priority.WRITE if writes else Priority.READ
    return (
        Priority.FAILED_WRITE if writes and (code >= 500 or code in _AUTHORIZED_CODES) else Priority.REFUSED
    )


class BodyLimits:
    """What a request other than a successful write may cost in log and in CPU.

    Such requests are cheap to repeat and may need no rights, so they could otherwise rotate the log away.
    """

    def __init__(self, event_bytes: int, clock: Clock) -> None:
        self.read_bytes = min(event_bytes, MAX_BODY_BYTES)
        self._event_bytes = event_bytes
        self._clock = clock
        self._refused = _allowances(REFUSED_BURST_BYTES)
        self._failed_writes = _allowances(FAILED_WRITE_BURST_BYTES)

    def limit_job(self, job: Job, priority: Priority, user: str) -> None:
        if priority is Priority.READ:
            job.body_limit = self.read_bytes
            return
        if job.request is not None:
            job.request.content_encoding = b""  # only success would show that the server has unpacked it
        size, most = job.size(), self.read_bytes if priority is Priority.REFUSED else MAX_BODY_BYTES
        is_allowed = SMALL_FAILURE_BYTES < size < most and self._take(priority, user, size)
        job.body_limit = min(most, 2 * size) if is_allowed else SMALL_FAILURE_BYTES
        job.nanoseconds = _NANOSECONDS[priority]

    def limit_event(self, event: Event, priority: Priority) -> Event:
        if priority is not Priority.FAILED_WRITE:
            _fit_event(event, self._event_bytes, priority)
        # What else a caller can make long. Part of the URL is in the objectRef too.
        size = 2 * len(event.request_uri) + len(event.audit_id) + len(encode(event.impersonated_user))
        if (
            priority is Priority.READ
            or size <= SMALL_FAILURE_BYTES
            or self._take(priority, event.user.username, size)
        ):
            return event
        smallest = [event, *smaller_forms(event)][-1]
        smallest.user = event.user
        return smallest

    def _take(self, priority: Priority, user: str, size: int) -> bool:
        allowances = self._refused if priority is Priority.REFUSED else self._failed_writes
        return allowances.get(user).try_take(self._clock.seconds(), size)


def _allowances(burst: int) -> Cache[str, TokenBucket]:
    return Cache(lambda _user: TokenBucket(burst / _REFILL_SECONDS, burst))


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


def _fit_event(event: Event, limit: int, priority: Priority) -> None:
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


class Recorder:
    def __init__(
        self,
        reactor: Reactor,
        policy: Reloading[Policy],
        redaction: Reloading[Redaction],
        backends: WritePath,
        audit_key: AuditKey,
        *,
        memory: MemoryAccounts,
        decoder_bytes: int,
        read_event_bytes: int,
        escrow_key: bytes = b"",
    ) -> None:
        self.escrow_key = escrow_key
        self._policy, self._redaction, self.backends = policy, redaction, backends
        self.decoder = DecodeScheduler(reactor, redaction, decoder_bytes, memory.bodies)
        self._audit_key = audit_key
        self._redactor = Redactor(redaction.current)
        self.body_memory = BodyMemory(memory.bodies, memory.events, lambda: backends.stalled, reactor)
        self.body_limits = BodyLimits(read_event_bytes, reactor)
        self._run_id = os.urandom(12).hex()
        self._events_made = 0
        self._anonymous = TokenBucket(ANONYMOUS_BYTES_PER_SECOND, ANONYMOUS_BURST_BYTES)

    @property
    def fingerprint_key(self) -> FingerprintKey:
        """It changes when the collector gives the one that all pods share."""
        return FingerprintKey(self._audit_key.fingerprint_key_id, self._audit_key.fingerprint_key)

    def decide(self, caller: Caller, info: RequestInfo, writes: bool) -> Decision:
        """What to record of a request."""
        # Without the operator's redaction rules, there is no telling which bodies are safe to record.
        policy = EVERYTHING_AT_METADATA if self._redaction.fallen_back else self._policy.current
        decision = policy.decide(caller.user, info)
        if decision.level is Level.NONE and writes and caller.unknown_user_reason:
            # A rule for the user behind the token might have asked for it.
            decision = _OUTCOME_ONLY
        _LEVELS[decision.level,] += 1
        return decision

    def redactor(self) -> Redactor:
        if self._redactor.rules is not self._redaction.current:
            self._redactor = Redactor(self._redaction.current)
        return self._redactor

    def next_event_id(self) -> str:
        self._events_made += 1
        return f"{self._run_id}-{self._events_made}"

    def allows_anonymous(self, event: Event) -> bool:
        """Whether the allowance for callers without credentials covers this event. If not, it is lost."""
        if self._anonymous.try_take(time.monotonic(), len(encode_line(event))):
            return True
        _DROPPED[()] += 1
        self.backends.losses.add("callers without credentials are over their allowance")
        return False
