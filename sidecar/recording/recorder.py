"""The recorder: the policy, the budgets, the decoder and the backends that all audited requests share."""

import os
import time
from typing import Final

from sidecar.audit.event import Event
from sidecar.audit.event_line import encode_line
from sidecar.audit.key import AuditKey
from sidecar.audit.levels import Level, Stage
from sidecar.audit.policy import Decision, Policy
from sidecar.audit.policy_file import EVERYTHING_AT_METADATA
from sidecar.audit.request_info import RequestInfo
from sidecar.authn.callers import Caller
from sidecar.backends.write_path import WritePath
from sidecar.config.memory import MemoryAccounts
from sidecar.config.reloading import Reloading
from sidecar.net.reactor import Reactor
from sidecar.recording.body_limits import BodyLimits
from sidecar.recording.body_memory import BodyMemory
from sidecar.recording.scheduler import DecodeScheduler
from sidecar.redaction.model import FingerprintKey, Redaction
from sidecar.redaction.redactor import Redactor
from sidecar.support.metrics import Tally
from sidecar.support.pacing import TokenBucket

# Enough for probes and a scraper at every stage, and too little to rotate a log or fill a spool.
ANONYMOUS_BURST_BYTES: Final = 1 << 20
ANONYMOUS_BYTES_PER_SECOND: Final = 512

# A failed authentication has no ResponseComplete, so this records only what the server let in.
_OUTCOME_ONLY: Final = Decision(Level.METADATA, frozenset({Stage.REQUEST_RECEIVED, Stage.RESPONSE_STARTED}))

_LEVELS: Final = Tally("apiserver_audit_level", "Policy decisions.", ["level"]).counts
_DROPPED: Final = Tally(
    "audit_sidecar_anonymous_events_dropped", "Events of callers without credentials, beyond their allowance."
).counts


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
        self.backends.report_loss("callers without credentials are over their allowance")
        return False
