"""The sidecar's own events: its start and stop, checkpoints, losses and changes of its settings."""

import uuid
from collections import Counter
from collections.abc import Callable
from typing import Final

from sidecar.audit.annotations import (
    CONTINUES,
    EVENT_ID,
    LOST_EVENTS,
    OWN_EVENT,
    REPLACED,
    SEAL,
)
from sidecar.audit.chain import IDLE_CHECKPOINT_SECONDS, digest, link_of
from sidecar.audit.event import API_VERSION, Event, ResponseStatus, User
from sidecar.audit.levels import Level, Stage
from sidecar.backends.line_writer import LineWriter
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


class OwnEvents:
    """Writes the sidecar's own events to one backend. One that cannot be stored is tried again later."""

    def __init__(self, clock: Clock, writer: LineWriter, encode: Callable[[Event], bytes]) -> None:
        self._clock, self._writer, self._encode = clock, writer, encode
        self._written_at = clock.seconds()
        self._losses: Counter[str] = Counter()
        self._replaced: list[str] = []
        self._to_retry: list[tuple[bytes, int]] = []
        self._outstanding = 0
        self._sealed_lines = 0  # how many lines had been stored when the last own event was
        writer.on_replaced = self._note_replaced

    def start(self, annotations: dict[str, str]) -> None:
        chain = self._writer.chain
        continues = {CONTINUES: chain.inherited_ends} if chain and chain.inherited_ends else {}
        self.write("start", "the sidecar started", annotations | continues)
        if chain and (events := chain.unreported_losses()):
            self._losses["an earlier run ended before it could say why"] = events

    def write(self, kind: str, message: str, annotations: dict[str, str], losses: int = 0) -> None:
        self._written_at = self._clock.seconds()
        self._put(self._encode(own_event(kind, message, annotations)), losses)

    def note_loss(self, cause: str, events: int) -> None:
        self._losses[cause] += events
        if self._writer.chain:
            self._writer.chain.add_unreported_losses(events)

    def checkpoint(self) -> None:
        """Has everything so far reported and signed. Any own event serves as a checkpoint."""
        if self._outstanding:
            return
        if not self._retry():  # new reports wait, or a full disk would pile them up
            self._report_losses()
        idle = self._clock.seconds() - self._written_at >= IDLE_CHECKPOINT_SECONDS
        due = idle or self._writer.stored_lines > self._sealed_lines
        if due and self._writer.chain and not self._outstanding:
            self.write("checkpoint", "the trail is signed up to here", {})

    def stop(self) -> None:
        self._retry()
        self._report_losses()
        self.write("stop", "the sidecar stopped", {})

    def _retry(self) -> bool:
        failed, self._to_retry = self._to_retry, []
        for line, losses in failed:
            self._put(line, losses)
        return bool(failed)

    def _report_losses(self) -> None:
        for cause, events in self._losses.items():
            self.write("loss", f"{events} event(s) lost: {cause}", {LOST_EVENTS: str(events)}, events)
        for start in range(0, len(self._replaced), _REPLACED_PER_EVENT):
            lines = self._replaced[start : start + _REPLACED_PER_EVENT]
            message = f"{len(lines)} event(s) refused by the receiver, and sent smaller or not at all"
            self.write("loss", message, {REPLACED: " ".join(lines)})
        self._losses.clear()
        self._replaced.clear()

    def _note_replaced(self, line: bytes, substitute: bytes | None) -> None:
        """The line is already in the chain, so `verify` needs its link and digest to get past it."""
        is_own = f'"{SEAL}":'.encode() in line[-500:]  # reporting those would feed on itself
        if (link := link_of(line)) and not is_own:
            self._replaced.append(f"{link}/{digest(line)}/{digest(substitute) if substitute else ''}")

    def _put(self, line: bytes, losses: int) -> None:
        def done(stored: bool) -> None:
            self._outstanding -= 1
            if not stored:
                self._to_retry.append((line, losses))
                return
            self._sealed_lines = self._writer.stored_lines
            if self._writer.chain:
                self._writer.chain.add_unreported_losses(-losses)

        self._outstanding += 1
        self._writer.put(line, done, own=True)
