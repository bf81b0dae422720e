"""Outputs that are opened only once there are lines for them."""

from collections.abc import Callable, Sequence
from functools import partial

from sidecar.backends import output
from sidecar.backends.setup import open_log, open_webhook
from sidecar.config.settings import LogSettings, WebhookSettings
from sidecar.net.reactor import Reactor


class LazyOutput:
    def __init__(self, opener: Callable[[], output.Output]) -> None:
        self._opener = opener
        self._output: output.Output | None = None

    def open(self) -> output.Output:
        self._output = self._output or self._opener()
        return self._output

    async def append(self, lines: Sequence[bytes]) -> int:
        return await self.open().append(lines)

    async def close(self, timeout: float) -> None:
        opened, self._output = self._output, None
        if opened:
            await opened.close(timeout)


Output = LazyOutput


def log_output(settings: LogSettings, reactor: Reactor) -> Output:
    return Output(partial(open_log, settings, reactor))


def webhook_output(settings: WebhookSettings, reactor: Reactor) -> Output:
    return Output(partial(open_webhook, settings, reactor))
