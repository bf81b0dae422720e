"""Hyperscan, which searches bytes for many patterns in one pass and in linear time."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import hyperscan

from sidecar.codec.cpu_budget import CpuBudget
from sidecar.support.cache import Cache
from sidecar.support.cpu import require_sse42

# The number of a pattern, the start of the match (0 but for an operator's patterns) and its end.
Hit = tuple[int, int, int]

ONCE: Final[int] = hyperscan.HS_FLAG_SINGLEMATCH
ANY_CASE: Final[int] = hyperscan.HS_FLAG_CASELESS
_WITH_START: Final[int] = hyperscan.HS_FLAG_SOM_LEFTMOST


class Scanner:
    """Takes milliseconds to build, and raises ValueError for a bad pattern. Not for use from two threads."""

    def __init__(self, patterns: Sequence[tuple[int, bytes, int]], literal: bool = False) -> None:
        """Each pattern is the number that its hits get, its text and its flags."""
        require_sse42()
        numbers, texts, flags = zip(*patterns, strict=True)
        database = hyperscan.Database()
        try:
            database.compile(texts, ids=numbers, flags=flags, literal=literal)
        except hyperscan.error as error:
            raise ValueError(str(error)) from None
        self._scan: Any = database.scan

    def hits(self, data: bytes, limit: int) -> list[Hit]:
        """The first `limit` matches."""
        found: list[Hit] = []
        try:
            self._scan(data, _collect, 0, (found, limit))
        except hyperscan.ScanTerminated:
            return found
        return found

    def finds(self, data: bytes, matters: Callable[[bytes, int, int], bool], limit: int) -> bool:
        """Whether there are `limit` matches, or one for which `matters(data, pattern, end)` holds."""
        search = _Search(data, matters, limit)
        try:
            self._scan(data, _judge, 0, search)
        except hyperscan.ScanTerminated:
            return True
        return False

    def all_hits(self, data: bytes, budget: CpuBudget, nanoseconds_each: int) -> list[Hit]:
        """Pays for them as their number grows, so that text full of matches cannot overrun the budget."""
        limit, paid = 64, 0
        while True:
            found = self.hits(data, limit)
            budget.spend((len(found) - paid) * nanoseconds_each)
            if len(found) < limit:
                return found
            limit, paid = limit * 8, limit


def scanner_of(patterns: tuple[str, ...]) -> Scanner:
    """For an operator's patterns. Raises ValueError."""
    return _SCANNERS.get(patterns)


_SCANNERS: Final[Cache[tuple[str, ...], Scanner]] = Cache(
    lambda patterns: Scanner([(0, pattern.encode(), _WITH_START) for pattern in patterns]), capacity=1 << 14
)


def _collect(pattern: int, start: int, end: int, _flags: int, context: tuple[list[Hit], int]) -> bool:
    """True ends the scan."""
    found, limit = context
    found.append((pattern, start, end))
    return len(found) >= limit


class _Search:
    def __init__(self, data: bytes, matters: Callable[[bytes, int, int], bool], limit: int) -> None:
        self.data, self.matters, self.left = data, matters, limit


def _judge(pattern: int, _start: int, end: int, _flags: int, search: _Search) -> bool:
    """True ends the scan."""
    search.left -= 1
    return search.left <= 0 or search.matters(search.data, pattern, end)
