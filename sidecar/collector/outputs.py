"""The log and webhook backends of `serve`, as the collector uses them: for lines that others have written."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from sidecar.audit.event import Event
from sidecar.backends.line_writer import LineWriter
from sidecar.backends.log.legacy import legacy_line
from sidecar.backends.setup import open_log, open_webhook
from sidecar.backends.truncate import truncate
from sidecar.config.settings import LogSettings, WebhookSettings
from sidecar.net.reactor import Reactor
from sidecar.trail.decoding import decode_event


class Output:
    """A backend that is opened by `open` or by the first lines for it. Lines change only if a flag asks."""

    def __init__(self, opener: Callable[[], LineWriter], max_event_bytes: int, legacy: bool = False) -> None:
        self._opener, self._max_event_bytes, self._legacy = opener, max_event_bytes, legacy
        self._writer: LineWriter | None = None

    def open(self) -> LineWriter:
        self._writer = self._writer or self._opener()
        return self._writer

    async def append(self, lines: Sequence[bytes]) -> int:
        """How many of the lines, from the front, are on disk."""
        if self._max_event_bytes or self._legacy:
            lines = [self._reshape(line) for line in lines]
        return await self.open().append_synced(lines)

    async def close(self, timeout: float) -> None:
        writer, self._writer = self._writer, None
        if writer:
            await writer.close(timeout)

    def _reshape(self, line: bytes) -> bytes:
        too_large = 0 < self._max_event_bytes < len(line)
        if not (too_large or self._legacy):
            return line
        try:
            event = msgspec.json.decode(decode_event(line).line, type=Event)
        except (ValueError, RecursionError):
            return line
        if too_large:
            event, line = truncate(event, self._max_event_bytes) or (event, line)
        return legacy_line(event) if self._legacy else line


def log_output(settings: LogSettings, reactor: Reactor) -> Output:
    output = settings.output
    return Output(partial(open_log, settings, reactor), output.max_event_bytes, output.format == "legacy")


def webhook_output(settings: WebhookSettings, reactor: Reactor) -> Output:
    return Output(partial(open_webhook, settings, reactor), settings.output.max_event_bytes)
