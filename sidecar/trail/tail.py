"""Tells a live tail, which must be printed as it comes, from a pipe that will end and can be sorted."""

import select
import time
from collections.abc import Callable
from typing import Final

_STALL_SECONDS: Final = 2.0
# Input faster than this is a download, and not a live tail.
_DOWNLOAD_BYTES_PER_SECOND: Final = 32 * 1024
_RECENT_SECONDS: Final = 60


class TailDetector:
    """Calls `on_live` once, when a pipe has stalled or only trickles, or keeps bringing recent events."""

    def __init__(self, on_live: Callable[[], None], now: Callable[[], float] = time.monotonic) -> None:
        self._on_live = on_live
        self._now = now
        self._is_live = False
        self._wait_left = _STALL_SECONDS
        self._has_events = False
        self._recent_since: float | None = None

    def saw_event(self, age_seconds: float) -> None:
        self._has_events = True
        if age_seconds > _RECENT_SECONDS:
            self._recent_since = None
        elif self._recent_since is None:
            self._recent_since = self._now()
        elif self._now() - self._recent_since > _STALL_SECONDS:
            self._go_live()

    def saw_bytes(self, count: int, waited_seconds: float) -> None:
        if self._has_events:  # a command may take any time to begin its output
            earned = count / _DOWNLOAD_BYTES_PER_SECOND
            self._wait_left = min(self._wait_left - waited_seconds + earned, _STALL_SECONDS)
            if self._wait_left < 0:
                self._go_live()

    def before_read(self, descriptor: int) -> None:
        """Waits for the pipe, and takes it for live if it stalls."""
        is_undecided = self._has_events and not self._is_live
        if is_undecided and not select.select([descriptor], [], [], self._wait_left)[0]:
            self._go_live()

    def _go_live(self) -> None:
        if not self._is_live:
            self._is_live = True
            self._on_live()
