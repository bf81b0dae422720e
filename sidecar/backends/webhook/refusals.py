"""Tells a refusal of some events from an outage, and saves what it can of a refused event."""

import logging
from pathlib import Path
from typing import Final

from prometheus_client import Counter

from sidecar.audit.event_line import encode_line
from sidecar.backends.forms import decode_events, smaller_forms
from sidecar.backends.log_file import Backups, LineFile
from sidecar.backends.losses import Losses
from sidecar.backends.own_events import own_event
from sidecar.backends.webhook.client import PostResult, WebhookClient

log: Final = logging.getLogger(__name__)

# A server that stops reading a large body and closes resets the connection, which can destroy its 413.
_LARGE_BODY_BYTES: Final = 64 * 1024

_REFUSED: Final = Counter("audit_sidecar_dead_letters", "Events that the receiver would not take whole.")


class Outage(Exception):
    """The receiver takes nothing at present. Whatever was sent must be sent again."""

    def __init__(self, result: PostResult) -> None:
        super().__init__(result.description)
        self.retry_after = result.retry_after
        self.too_slow = result.timed_out or result.status in (408, 504)


class BatchSender:
    """Sends batches through a client. Both coroutines raise Outage."""

    def __init__(self, client: WebhookClient, losses: Losses) -> None:
        self._client, self._format = client, client.format
        self._losses = losses
        self._last_answer = PostResult(description="")

    async def offer(self, lines: bytes) -> bool:
        """True if the receiver took the events; False if it refused these events in particular."""
        result = await self._client.post(lines)
        self._last_answer = result
        if result.accepted:
            self._report_rejections(result)
            return True
        too_large = result.hung_up and len(lines) > _LARGE_BODY_BYTES
        if not (too_large or self._format.may_refuse_events(result.status)):
            raise Outage(result)
        # A wrong URL answers 400 as well, and must not turn the whole queue into dead letters.
        if self._format.has_empty_batch and not (await self._client.post(b"")).accepted:
            raise Outage(result)
        return False

    async def salvage(self, line: bytes) -> bytes | None:
        """Tries smaller forms of an event that was just refused, and returns the one that got through."""
        log.warning("the receiver refuses an event of %d bytes: %s", len(line), self._last_answer.description)
        if not self._format.has_empty_batch and self._last_answer.status != 413:
            await self._require_working_receiver()
        # The receiver may have recovered since that refusal.
        if await self.offer(line):
            return line
        for event in decode_events(line):
            for smaller in smaller_forms(event):
                if await self.offer(smaller_line := encode_line(smaller)):
                    return smaller_line
        return None

    def close(self) -> None:
        self._client.close()

    async def _require_working_receiver(self) -> None:
        """The last resort where no empty batch can show that a refusal was about one event."""
        if not (await self._client.post(b"")).accepted:
            result = await self._client.post(encode_line(own_event("probe", "a test of the receiver", {})))
            if not result.accepted:
                raise Outage(result)

    def _report_rejections(self, result: PostResult) -> None:
        """The receiver does not say which events it dropped, and the batch must not be sent again."""
        rejected, message = self._format.rejections(result.body)
        if rejected > 0:
            log.warning("the receiver gave this reason for rejecting events: %r", message[:200])
            self._losses.lose("webhook", "the receiver rejected part of a batch", rejected)
        elif message:
            log.warning("the receiver took a batch with a warning: %r", message[:200])


class DeadLetters:
    """Two files that take `max_bytes` together. Its methods block, so they run on the webhook's thread."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path, self._file_bytes = path, max_bytes // 2
        self._file: LineFile | None = None

    def keep(self, line: bytes) -> None:
        _REFUSED.inc()
        if len(line) > self._file_bytes:
            log.error("a refused event of %d bytes is too large for %s", len(line), self._path)
            return
        try:
            if not self._file:
                self._file = LineFile(self._path, self._file_bytes, Backups(self._path, max_count=1))
            self._file.append([line])
        except OSError as error:
            log.error("cannot keep a refused event in %s: %s", self._path, error.strerror)
        else:
            log.warning("the event that the receiver refused is in %s", self._path)

    def close(self) -> None:
        if self._file:
            self._file.close()
