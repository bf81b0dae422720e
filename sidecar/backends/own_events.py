"""The sidecar's own events: its start and stop, checkpoints, losses and changes of its settings."""

import uuid
from typing import Any, Final

from sidecar.audit.annotations import (
    CONTINUES,
    EVENT_ID,
    LOST_EVENTS,
    OWN_EVENT,
    POLICY_HASH,
    REDACTION_HASH,
    REPLACED,
)
from sidecar.audit.chain import IDLE_CHECKPOINT_SECONDS
from sidecar.audit.event import API_VERSION, Event, ResponseStatus, User
from sidecar.audit.levels import Level, Stage
from sidecar.backends.losses import Losses
from sidecar.backends.output import Output
from sidecar.config.reloading import Reloading
from sidecar.support.clock import Clock, now

USER: Final = User(username="system:audit-sidecar")

_REPLACED_PER_EVENT: Final = 16  # a receiver that refuses large events must not refuse this one


def own_event(kind: str, message: str, annotations: dict[str, str]) -> Event:
    """Falco and GitOps Reverser act only on the stage ResponseComplete, so they pass over these."""
    event_id, timestamp = str(uuid.uuid4()), now()
    return Event(
        kind="Event",
        api_version=API_VERSION,
        level=Level.METADATA,
        audit_id=event_id,
        stage=Stage.RESPONSE_STARTED,
        request_uri=f"/audit-sidecar/{kind}",
        verb=kind,
        user=USER,
        user_agent="audit-sidecar",
        response_status=ResponseStatus(metadata={}, message=message, code=200),
        request_received_timestamp=timestamp,
        stage_timestamp=timestamp,
        annotations={EVENT_ID: event_id, OWN_EVENT: kind, **annotations},
    )


def settings_annotations(policy: Reloading[Any], redaction: Reloading[Any]) -> dict[str, str]:
    """Which policy and which redaction rules are in force."""
    return {
        key: "invalid" if config.fallen_back else config.sha256 or "built-in"
        for key, config in ((POLICY_HASH, policy), (REDACTION_HASH, redaction))
    }


class OwnEvents:
    """Writes the sidecar's own events to one output. One that cannot be stored is tried again later."""

    def __init__(self, clock: Clock, output: Output, losses: Losses, annotations: dict[str, str]) -> None:
        self._clock, self._output, self._losses = clock, output, losses
        self._annotations = annotations
        self._to_retry: list[tuple[Event, int]] = []
        self._outstanding = 0
        self._written_at = clock.seconds()
        self._signed_lines = 0  # how many lines had been stored when the last own event was

    def start(self, annotations: dict[str, str]) -> None:
        chain = self._output.chain
        continues = {CONTINUES: chain.inherited_ends} if chain and chain.inherited_ends else {}
        self.write("start", "the sidecar started", annotations | continues)

    def write(self, kind: str, message: str, annotations: dict[str, str], losses: int = 0) -> None:
        self._written_at = self._clock.seconds()
        self._put(own_event(kind, message, annotations | self._annotations), losses)

    def checkpoint(self) -> None:
        """Has everything so far reported and signed. Any own event serves as a checkpoint."""
        if self._outstanding:
            return
        if not self._retry():  # new reports wait, or a full disk would pile them up
            self._report_losses()
        idle = self._clock.seconds() - self._written_at >= IDLE_CHECKPOINT_SECONDS
        due = idle or self._output.stored_lines > self._signed_lines
        if due and self._output.chain and not self._outstanding:
            self.write("checkpoint", "the trail is signed up to here", {})

    def stop(self) -> None:
        self._retry()
        self._report_losses()
        self.write("stop", "the sidecar stopped", {})

    def _retry(self) -> bool:
        failed, self._to_retry = self._to_retry, []
        for event, losses in failed:
            self._put(event, losses)
        return bool(failed)

    def _report_losses(self) -> None:
        by_cause = self._losses.by_cause[self._output.name]
        replaced = self._losses.replaced[self._output.name]
        for cause, events in by_cause.items():
            self.write("loss", f"{events} event(s) lost: {cause}", {LOST_EVENTS: str(events)}, events)
        for start in range(0, len(replaced), _REPLACED_PER_EVENT):
            lines = replaced[start : start + _REPLACED_PER_EVENT]
            message = f"{len(lines)} event(s) refused by the receiver, and sent smaller or not at all"
            self.write("loss", message, {REPLACED: " ".join(lines)})
        by_cause.clear()
        replaced.clear()

    def _put(self, event: Event, losses: int) -> None:
        def done(stored: bool) -> None:
            self._outstanding -= 1
            if not stored:
                self._to_retry.append((event, losses))
                return
            self._signed_lines = self._output.stored_lines
            if self._output.chain:
                self._output.chain.add_unreported_losses(-losses)

        self._outstanding += 1
        self._output.put_own(event, done)
