"""The one clock that all timers and deadlines follow, and the one way to write a time.

Wall time is for timestamps and certificates only.
"""

import time
from collections.abc import Callable
from typing import Any, Final, Protocol

from sidecar.support.cache import Cache


class Timer(Protocol):
    """A call that is scheduled. Twisted's DelayedCall is one."""

    def active(self) -> bool: ...
    def cancel(self) -> None: ...
    def reset(self, seconds_from_now: float, /) -> None: ...


class Clock(Protocol):
    """Monotonic time. The reactor is one, and so is `twisted.internet.task.Clock`, which tests use."""

    def seconds(self) -> float: ...
    def callLater(self, delay: float, function: Callable[..., object], /, *args: Any) -> Timer: ...


def repeat(clock: Clock, seconds: float, function: Callable[[], object]) -> None:
    """Calls `function` every `seconds` from now on, even after it has raised."""

    def tick() -> None:
        clock.callLater(seconds, tick)
        function()

    clock.callLater(seconds, tick)


def now() -> str:
    return timestamp(time.time())


def timestamp(moment: float) -> str:
    """RFC 3339 with exactly six decimals, which Go's readers insist on in an event."""
    microseconds = int(moment * 1e6)
    # The added million gives the fraction its leading zeros, at less cost than a format would.
    return f"{_SECONDS.get(microseconds // 1_000_000)}.{str(microseconds % 1_000_000 + 1_000_000)[1:]}Z"


def whole_seconds(moment: float) -> str:
    """RFC 3339 without a fraction, for people to read."""
    return f"{_SECONDS.get(int(moment // 1))}Z"


def _date_and_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


_SECONDS: Final[Cache[int, str]] = Cache(_date_and_time, 4096)
