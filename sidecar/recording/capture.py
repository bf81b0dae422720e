"""Copies of one request's bodies, taken as they pass."""

from typing import Final

from sidecar.codec.body import BEGINNING_BYTES, Body, larger_than
from sidecar.codec.cpu_budget import Cause, Problem
from sidecar.recording.body_memory import BodyFlow, BodyMemory, Reservation

# A body this small needs no reservation, since its request has been charged for it.
FREE_BYTES: Final = 16 << 10

# A Kubernetes server takes 3 MiB, so a larger Content-Length is believed only as the body arrives.
_LARGEST_EXPECTED: Final = 4 << 20
_LARGEST_STEP: Final = 1 << 20
_SMALLEST_PIECE: Final = 1024
_NO_MEMORY: Final = Problem("no memory left to hold it")


class Capture:
    """The whole of one body, or else its `beginning` and the reason why."""

    def __init__(
        self,
        content_type: bytes,
        content_encoding: bytes,
        length: int,
        limit: int,
        beginning: int = BEGINNING_BYTES,
    ) -> None:
        self._beginning = beginning
        self._content_type = content_type
        self._content_encoding = content_encoding
        self._limit = limit
        self._pieces: list[bytes] = []
        self.length = length  # as declared, or -1
        self.seen = 0
        self.kept = 0
        self.shortfall: Problem | None = None

    def add(self, piece: bytes) -> None:
        self.seen += len(piece)
        if self.shortfall:
            return
        self.kept += len(piece)
        if self._pieces and len(self._pieces[-1]) < _SMALLEST_PIECE:
            self._pieces[-1] += piece
        else:
            self._pieces.append(piece)
        if self.kept > self._limit or (self.length > self._limit and self.kept >= self._beginning):
            self.cut(Problem(larger_than(self._limit), Cause.TOO_LARGE))

    def cut(self, reason: Problem) -> None:
        beginning = b""
        for piece in self._pieces:
            beginning += piece[: self._beginning - len(beginning)]
        self._pieces, self.kept = [beginning], len(beginning)
        self.shortfall = self.shortfall or reason

    def take(self, is_whole: bool) -> Body | None:
        """None if it is empty."""
        if not is_whole:
            self.cut(Problem("it was not received in full"))
        data, self._pieces = b"".join(self._pieces), []
        return Body(data, self._content_type, self._content_encoding, bool(self.shortfall)) if data else None


class Captures:
    """Both bodies of a request, and the memory that is reserved for them.

    A write waits for memory. A read does not: where there is none, it goes without its body.
    """

    def __init__(self, memory: BodyMemory, user: str, may_wait: bool) -> None:
        self._memory = memory
        self._user = user
        self._may_wait = may_wait
        self._reservation: Reservation | None = None
        self.request: Capture | None = None
        self.response: Capture | None = None
        self.read_back: Capture | None = None

    def add(self, capture: Capture | None, piece: bytes, flow: BodyFlow) -> bool:
        """False asks for no more of this body until `flow.resume` is called."""
        if capture is None:
            return True
        capture.add(piece)
        if capture.kept <= FREE_BYTES and not (capture.shortfall and self._reservation is not None):
            return True
        reservation, filled = self._reserved(), self.filled()
        reservation.flow = flow
        if capture.shortfall:
            if reservation.size != filled:
                self._memory.settle(reservation, filled)
            return True
        if filled <= reservation.size:
            return True
        size = max(filled + min(filled, _LARGEST_STEP), 0 if reservation.was_slow else self._expected())
        if self._may_wait:
            return self._memory.reserve(reservation, size)
        if not self._memory.try_reserve(reservation, size):
            capture.cut(_NO_MEMORY)
            self.release()
        return True

    def try_to_hold(self) -> bool:
        """Reserves what `read_back` has grown to, if there is room now."""
        if self.read_back is None or self.read_back.kept <= FREE_BYTES:
            return True
        return self._memory.try_reserve(self._reserved(), self.filled())

    def take(self, request_whole: bool, response_whole: bool) -> tuple[Body | None, Body | None]:
        """Both bodies, which stay reserved until `release`."""
        request = None if self.request is None else self.request.take(request_whole)
        response = None if self.response is None else self.response.take(response_whole)
        if self._reservation is not None:
            self._reservation.flow = None
            self._memory.settle(self._reservation, self.filled())
        return request, response

    def cover_their_event(self) -> bool:
        """Whether a write's reservation made room for the event, which then need not ask for any."""
        return self._may_wait and self._reservation is not None and not self._memory.disk_hangs()

    def release(self) -> None:
        reservation, self._reservation = self._reservation, None
        if reservation is not None:
            self._memory.release(reservation)

    def _expected(self) -> int:
        """A write's response is usually its request and a little more."""
        request, response = self.request, self.response
        if response is not None:
            return (0 if request is None else request.kept) + min(response.length, _LARGEST_EXPECTED)
        return 0 if request is None else 2 * min(request.length, _LARGEST_EXPECTED) + FREE_BYTES

    def _reserved(self) -> Reservation:
        if self._reservation is None:
            self._reservation = Reservation(self._memory.bodies, self._user, self.filled, self._evict)
        return self._reservation

    def filled(self) -> int:
        filled = 0
        for capture in self.request, self.response, self.read_back:
            filled += 0 if capture is None else capture.kept
        return filled

    def _evict(self) -> None:
        if self._may_wait and (flow := self._reserved().flow) is not None:
            flow.evict()
        elif self.response is not None:
            self.response.cut(_NO_MEMORY)
            self.release()
