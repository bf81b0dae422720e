"""How much of the log may go to the bodies of requests that changed nothing.

Reads and refused requests are cheap to repeat, so without a limit they could rotate the log away.
"""

from typing import Final

from sidecar.codec.body import MAX_BODY_BYTES
from sidecar.recording.fair_queue import Priority
from sidecar.support.cache import Cache
from sidecar.support.clock import Clock
from sidecar.support.token_bucket import TokenBucket

# A refused request whose bodies are this small is always recorded in full. Larger ones draw on an allowance.
SMALL_REFUSED_BYTES: Final = 8 << 10
REFUSED_BURST_BYTES: Final = 1 << 20
REFUSED_BYTES_PER_SECOND: Final = 4 << 10

# Only an authorized write gets 409 or 422. It can get 400 or 406 after it has been carried out, by asking for
# an answer in a form that the server cannot give.
_AUTHORIZED_CODES: Final = (400, 406, 409, 422)


def priority_of(writes: bool, code: int) -> Priority:
    if 400 <= code < 500 and not (writes and code in _AUTHORIZED_CODES):
        return Priority.REFUSED
    return Priority.WRITE if writes else Priority.READ


class BodyLimits:
    """The limit on an event's size, and each user's allowance for refused requests."""

    def __init__(self, event_bytes: int, clock: Clock) -> None:
        self.event_bytes = event_bytes
        self.read_bytes = min(event_bytes, MAX_BODY_BYTES)
        self._clock = clock
        self._allowances: Cache[str, TokenBucket] = Cache(
            lambda _user: TokenBucket(REFUSED_BYTES_PER_SECOND, REFUSED_BURST_BYTES)
        )

    def for_body(self, priority: Priority, user: str, size: int) -> int:
        """The most that each body of a request may be once unpacked. `size` is that of both, as sent."""
        if priority is not Priority.REFUSED:
            return MAX_BODY_BYTES if priority is Priority.WRITE else self.read_bytes
        is_moderate = SMALL_REFUSED_BYTES < size < self.read_bytes
        if is_moderate and self._allowances.get(user).try_take(self._clock.seconds(), size):
            return min(self.read_bytes, 2 * size)
        return SMALL_REFUSED_BYTES
