"""Sorts any number of rows in bounded memory, and fastest when they are nearly in order already."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any, Final

import msgspec

from sidecar.history.batches import in_batches
from sidecar.trail.scratch import ScratchFile

# A row is its own sort key. It holds what MessagePack can, and ends with the bytes of memory that it takes.
Row = tuple[Any, ...]

_MEMORY_BYTES = 4 * 1024 * 1024
_MOST_RUNS = 64

_SIZE: Final = itemgetter(-1)
_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(list[Row]).decode


class _Run:
    """Sorted rows on disk. `merges` is how many they have been through."""

    def __init__(self, merges: int) -> None:
        self.merges = merges
        self.last: Row = ()
        self._file = ScratchFile(memory_bytes=0)
        self._places: list[tuple[int, int]] = []

    def extend(self, rows: Iterable[Row]) -> None:
        for batch in in_batches(rows, _SIZE):
            packed = _encode(batch)
            self._places.append((self._file.append(packed), len(packed)))
            self.last = batch[-1]

    def batches(self) -> Iterator[list[Row]]:
        return (_decode(self._file.read(*place)) for place in self._places)


class Sorter:
    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._size = 0
        self._runs: list[_Run] = []

    def add(self, rows: list[Row]) -> None:
        self._rows += rows
        self._size += sum(map(_SIZE, rows))
        if self._size > _MEMORY_BYTES:
            self._spill()

    def drain(self) -> Iterator[list[Row]]:
        """All the rows so far, in order and in batches."""
        runs, rows = self._runs, sorted(self._rows)
        self._runs, self._rows, self._size = [], [], 0
        if len(runs) == 1 and (not rows or runs[0].last <= rows[0]):
            return chain(runs[0].batches(), in_batches(rows, _SIZE))
        return in_batches(heapq.merge(_merged(runs), rows), _SIZE)

    def _spill(self) -> None:
        """Keeps the latest rows back, so that those which come a little late still continue the same run."""
        self._rows.sort()
        count = len(self._rows) - len(self._rows) // 8
        earliest, self._rows = self._rows[:count], self._rows[count:]
        self._size = sum(map(_SIZE, self._rows))
        runs = self._runs
        if not runs or earliest[0] < runs[-1].last:
            while len(runs) >= _MOST_RUNS and runs[-_MOST_RUNS].merges == runs[-1].merges:
                merged = _Run(runs[-1].merges + 1)
                merged.extend(_merged(runs[-_MOST_RUNS:]))
                runs[-_MOST_RUNS:] = [merged]
            runs.append(_Run(merges=0))
        runs[-1].extend(earliest)


def _merged(runs: list[_Run]) -> Iterable[Row]:
    return heapq.merge(*(chain.from_iterable(run.batches()) for run in runs))
