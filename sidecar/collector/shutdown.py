"""Keeps the collector open after SIGTERM for the senders that are ending with it, as in a drain.

A sidecar writes the event `stopping` when its pod begins to end, and `stop` when it has nothing more to send.
"""

import logging
from collections.abc import Iterable
from typing import Final

from sidecar.audit.annotations import OWN_EVENT, POD
from sidecar.support.clock import Clock
from sidecar.support.threads import sleep
from sidecar.trail.entry import Entry

log: Final = logging.getLogger(__name__)

POD_GRACE_SECONDS: Final = 90.0  # what an audited pod is given to end
_POLL_SECONDS: Final = 0.1


class StoppingPods:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._deadlines: dict[str, float] = {}  # by pod, the earliest first

    def observe(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if (kind := entry.annotations.get(OWN_EVENT)) in ("stopping", "stop"):
                pod = entry.annotations.get(POD, "")
                self._deadlines.pop(pod, None)
                if kind == "stopping":
                    self._deadlines[pod] = self._clock.seconds() + POD_GRACE_SECONDS
        self._forget_overdue()

    async def outlast(self, delay: float) -> None:
        """Waits `delay` seconds, since a drain evicts pods one by one, and then until none is stopping."""
        limit = self._clock.seconds() + delay + POD_GRACE_SECONDS
        await sleep(self._clock, delay)
        if self._deadlines:
            log.info("waiting for the last events of %s", ", ".join(self._deadlines))
        while self._deadlines and self._clock.seconds() < limit:
            await sleep(self._clock, _POLL_SECONDS)
            self._forget_overdue()

    def _forget_overdue(self) -> None:
        now = self._clock.seconds()
        while self._deadlines and self._deadlines[pod := next(iter(self._deadlines))] <= now:
            del self._deadlines[pod]
