"""The memory for copies of large bodies, and the rules for who gets it.

A write reserves room in the ledger for both of its bodies at once, and waits if there is none.

- A user's events that wait for the disk count as its bodies. So a slow disk slows down whoever writes most,
  and loses nothing. Once the disk is taken to hang, the API comes first, and what does not fit is lost.
- If everyone who could free some room is waiting too, the first of them may go over the limit.
- While others wait, a slow caller keeps only what it has filled. Slow callers together may keep a quarter of
  the room; beyond that the largest are evicted.
"""

import math
from collections.abc import Callable
from typing import Final, Protocol

from sidecar.support.clock import Clock, repeat
from sidecar.support.ledger import Account, Charge
from sidecar.support.metrics import Tally

CHECK_SECONDS: Final = 0.5
SLOW_BYTES_PER_SECOND: Final = 256 << 10
EVICT_AFTER_SECONDS: Final = 2.0
# While those who wait still get their turns, a caller may well be slow only because the node is busy.
EVICT_AFTER_SECONDS_IF_MOVING: Final = 15.0
HUNG_AFTER_SECONDS: Final = 10.0

_WAITS: Final = Tally("audit_sidecar_body_waits", "Times that a body had to wait for memory.").counts


class BodyFlow(Protocol):
    """What can be asked of the request whose bodies are copied."""

    def waits_for_caller(self) -> bool:
        """Whether it is the caller, and not the server or the sidecar, that the request is waiting for."""

    def resume(self) -> None:
        """Goes on reading a body that was held back."""

    def evict(self) -> None:
        """Drops the caller. An unfinished upload is cancelled, and a response is read to its end."""


class Reservation(Charge):
    """One request's share of a BodyMemory. `filled` measures its copies, and `evict` makes it give way."""

    def __init__(
        self, bodies: Account, user: str, filled: Callable[[], int], evict: Callable[[], None]
    ) -> None:
        super().__init__(bodies, user)
        self.filled, self.evict = filled, evict
        self.flow: BodyFlow | None = None  # while the bodies are on their way
        self.was_slow = False  # then it should ask only for what it is about to fill
        self.filled_at_check = -1
        self.slow_checks = 0


class BodyMemory:
    """Charges the reservations to `bodies`. The captures hold the bytes themselves."""

    def __init__(
        self, bodies: Account, events: Account, is_stalled: Callable[[], bool], clock: Clock
    ) -> None:
        self.bodies = bodies
        self._events = events
        self._is_stalled = is_stalled  # whether an output is
        self._clock = clock
        self._stalled_seconds = 0.0
        # Each reservation is in one of these. Those that wait are oldest first, with the size they ask for.
        self._running: set[Reservation] = set()
        self._slow: set[Reservation] = set()
        self._waiting: dict[Reservation, int] = {}
        self._last_served_at = -math.inf
        repeat(clock, CHECK_SECONDS, self._check)

    def disk_hangs(self) -> bool:
        return self._stalled_seconds >= HUNG_AFTER_SECONDS

    def try_reserve(self, reservation: Reservation, size: int) -> bool:
        """Grows the reservation to `size` if there is room now."""
        if not self._fits(reservation, size):
            return False
        self._grant(reservation, size)
        return True

    def reserve(self, reservation: Reservation, size: int) -> bool:
        """The same, but after False its flow is resumed as soon as it has the room."""
        self._running.discard(reservation)
        self._slow.discard(reservation)
        if self._fits(reservation, size) or self._would_deadlock(reservation, size):
            self._grant(reservation, size)
            return True
        _WAITS[()] += reservation not in self._waiting
        self._waiting[reservation] = size
        if reservation.size:  # now that it has stopped, another may have to go over the limit
            self._clock.callLater(0, self._serve_waiting)
        return False

    def settle(self, reservation: Reservation, size: int) -> None:
        """Sets the reservation to what the bodies take, now that they grow no further."""
        self._slow.discard(reservation)
        self._grant(reservation, size)
        self._serve_waiting()

    def release(self, reservation: Reservation) -> None:
        self._running.discard(reservation)
        self._slow.discard(reservation)
        self._waiting.pop(reservation, None)
        reservation.flow = None
        reservation.release()
        self._serve_waiting()

    def _queued_by(self, user: str) -> int:
        """The bytes of its events that a working disk will take."""
        return 0 if self.disk_hangs() else self._events.held_by(user)

    def _fits(self, reservation: Reservation, size: int) -> bool:
        user, more = reservation.owner, size - reservation.size
        return self.bodies.has_room(user, more, held_elsewhere=self._queued_by(user) - reservation.size)

    def _would_deadlock(self, reservation: Reservation, size: int) -> bool:
        """True if nothing that stands in its way is moving."""
        if self._queued_by(reservation.owner):
            return False
        is_full = size - reservation.size > self.bodies.available()
        for other in self._running:
            if is_full or other.owner == reservation.owner:
                return False
        # Only one may go over the limit, or each would hold part of a body and none could finish.
        for other in self._waiting:
            if other.size > reservation.size and (is_full or other.owner == reservation.owner):
                return False
        return not self._slow_hold_too_much()

    def _slow_hold_too_much(self) -> bool:
        return sum(each.size for each in self._slow) > (self.bodies.held + self.bodies.ledger.free) // 4

    def _grant(self, reservation: Reservation, size: int) -> None:
        self._waiting.pop(reservation, None)
        if reservation not in self._slow:
            self._running.add(reservation)
        reservation.resize(size)

    def _serve_waiting(self) -> None:
        """Those that hold most go first, since they are nearest to giving it back."""
        if not self._waiting:
            return
        served = []
        for reservation in sorted(self._waiting, key=lambda each: -each.size):
            size = self._waiting[reservation]
            if self._fits(reservation, size) or self._would_deadlock(reservation, size):
                self._grant(reservation, size)
                self._last_served_at = self._clock.seconds()
                served.append(reservation)
        for reservation in served:
            if reservation.flow is not None:
                reservation.flow.resume()

    def _check(self) -> None:
        self._stalled_seconds = self._stalled_seconds + CHECK_SECONDS if self._is_stalled() else 0.0
        if self._waiting:
            self._check_callers()

    def _check_callers(self) -> None:
        for reservation in [*self._running, *self._slow]:
            self._measure(reservation)
        is_moving = self._clock.seconds() - self._last_served_at < EVICT_AFTER_SECONDS
        limit = EVICT_AFTER_SECONDS_IF_MOVING if is_moving else EVICT_AFTER_SECONDS
        for reservation in sorted(self._slow, key=lambda each: -each.size):
            is_overdue = reservation.slow_checks * CHECK_SECONDS >= limit
            if is_overdue and self._waiting and reservation in self._slow and self._slow_hold_too_much():
                self._slow.remove(reservation)
                self._running.add(reservation)  # on its way to an event
                reservation.evict()
        self._serve_waiting()

    def _measure(self, reservation: Reservation) -> None:
        filled, before = reservation.filled(), reservation.filled_at_check
        reservation.filled_at_check = filled
        too_little = before >= 0 and filled - before < SLOW_BYTES_PER_SECOND * CHECK_SECONDS
        if too_little and reservation.flow is not None and reservation.flow.waits_for_caller():
            reservation.was_slow = True
            reservation.slow_checks += 1
            self._running.discard(reservation)
            self._slow.add(reservation)
            reservation.resize(filled)
        else:
            reservation.slow_checks = 0
            self._slow.discard(reservation)
            self._running.add(reservation)
