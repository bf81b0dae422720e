"""Copies of bodies in transit, within one budget for all requests."""

from sidecar.bodies.model import MAX_BODY_BYTES, Body

# Every body may keep this much outside the budget, so that no caller can crowd out another's ordinary write.
FREE_BYTES = 64 * 1024
BUDGET_BYTES = 64 * 1024 * 1024


class Budget:
    def __init__(self, size: int = BUDGET_BYTES) -> None:
        self.left = size


class Capture:
    """The whole body, or else its beginning and the reason why."""

    __slots__ = ("_budget", "_charged", "_data", "_encoding", "_type", "shortfall")

    def __init__(self, budget: Budget, content_type: bytes, content_encoding: bytes) -> None:
        self._budget, self._type, self._encoding = budget, content_type, content_encoding
        self._data: bytes | bytearray = b""
        self._charged = 0
        self.shortfall = ""

    def add(self, piece: bytes) -> None:
        if self.shortfall:
            return
        if not self._data:
            self._data = piece
        elif isinstance(self._data, bytes):
            self._data = bytearray(self._data) + piece
        else:
            self._data += piece
        if (size := len(self._data)) > FREE_BYTES:
            self._budget.left -= size - self._charged
            self._charged = size
            if size > MAX_BODY_BYTES:
                self.cut(f"larger than {MAX_BODY_BYTES >> 20} MiB")
            elif self._budget.left < 0:
                self.cut("no memory left to hold it")

    def cut(self, reason: str) -> None:
        self._data, self.shortfall = self._data[:FREE_BYTES], self.shortfall or reason
        self.release()

    def take(self) -> Body | None:
        """It still counts against the budget until `release`."""
        data, self._data = self._data, b""
        return Body(bytes(data), self._type, self._encoding, bool(self.shortfall)) if data else None

    def release(self) -> None:
        self._budget.left += self._charged
        self._charged = 0
