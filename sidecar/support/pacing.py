"""When to act next: at a steady rate, or after a failure. Times are passed in."""

import math
import random
from typing import Final

_JITTER: Final = 0.2


class TokenBucket:
    """Starts full. With an infinite `burst` it limits nothing. A clock that is set back costs nothing."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._left, self._counted_at = burst, -math.inf

    @property
    def ready_at(self) -> float:
        """When it next holds a whole token."""
        return -math.inf if self._left >= 1 else self._counted_at + (1 - self._left) / self._per_second

    def take(self, now: float, tokens: float = 1) -> None:
        """Goes into debt if it must."""
        earned = max(now - self._counted_at, 0) * self._per_second
        self._left, self._counted_at = min(self._left + earned, self._burst) - tokens, now

    def try_take(self, now: float, tokens: float = 1) -> bool:
        self.take(now, 0)
        if tokens > self._left:
            return False
        self._left -= tokens
        return True


class Backoff:
    """Waits that double from `first` up to `longest`, spread so that replicas do not all return at once."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = self._next = first
        self._longest = max(first, longest)

    def next_wait(self, at_least: float = 0.0) -> float:
        wait = self._next
        self._next = min(wait * 2, self._longest)
        return max(wait, at_least) * random.uniform(1, 1 + _JITTER)

    def reset(self) -> None:
        self._next = self._first
