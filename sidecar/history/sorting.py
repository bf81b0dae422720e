"""Sorts any number of rows in bounded memory, and fastest when they are nearly in order already."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any, Final

import msgspec

from sidecar.trail.scratch import no_room, scratch_file

# A row is its own sort key. It holds numbers, text, bytes and lists, and ends with its one large value.
Row = tuple[Any, ...]

_MEMORY_BYTES: Final = 4 * 1024 * 1024
_ROW_BYTES: Final = 320  # of Python's objects, beside the large value
_BLOCK_BYTES: Final = 64 * 1024
_MOST_RUNS: Final = 64

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(list[Row]).decode


class _Run:
    """Sorted rows in a temporary file. `level` is how many merges they have been through."""

    def __init__(self, level: int) -> None:
        self.level = level
        self.last: Row = ()
        self._file: IO[bytes] = scratch_file()

    def extend(self, rows: Iterable[Row]) -> None:
        for block in _in_blocks(rows):
            data = _encode(block)
            self._file.write(len(data).to_bytes(4) + data)
            self.last = block[-1]
        self._file.flush()

    def blocks(self) -> Iterator[list[Row]]:
        with self._file as file:
            file.seek(0)
            while length := file.read(4):
                yield _decode(file.read(int.from_bytes(length)))

    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(self.blocks())


def _in_blocks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    block: list[Row] = []
    size = 0
    for row in rows:
        block.append(row)
        size += _ROW_BYTES + len(row[-1])
        if size > _BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block


class ExternalSorter:
    def __init__(self, memory_bytes: int = _MEMORY_BYTES) -> None:
        self._memory_bytes = memory_bytes
        self._rows: list[Row] = []
        self._size = 0
        self._runs: list[_Run] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)
        self._size += _ROW_BYTES + len(row[-1])
        if self._size > self._memory_bytes:
            try:
                self._spill()
            except OSError as error:
                raise no_room(error.strerror) from None

    def drain(self) -> Iterator[Row]:
        """All the rows so far, in order."""
        return chain.from_iterable(self.drain_blocks())

    def drain_blocks(self) -> Iterator[list[Row]]:
        """The same in short lists, which are quicker to print than single rows."""
        runs, rows = self._runs, sorted(self._rows)
        self._runs, self._rows, self._size = [], [], 0
        if len(runs) == 1 and (not rows or runs[0].last <= rows[0]):
            return chain(runs[0].blocks(), _in_blocks(rows))
        return _in_blocks(heapq.merge(*(run.rows() for run in runs), rows))

    def _spill(self) -> None:
        """Keeps the latest rows back, so that those which come a little late still continue the same run."""
        self._rows.sort()
        count = len(self._rows) - len(self._rows) // 8
        earliest, self._rows = self._rows[:count], self._rows[count:]
        self._size = sum([_ROW_BYTES + len(row[-1]) for row in self._rows])
        if not self._runs or earliest[0] < self._runs[-1].last:
            self._merge_full_levels()
            self._runs.append(_Run(level=0))
        self._runs[-1].extend(earliest)

    def _merge_full_levels(self) -> None:
        runs = self._runs
        while len(runs) >= _MOST_RUNS and runs[-_MOST_RUNS].level == runs[-1].level:
            merged = _Run(runs[-1].level + 1)
            merged.extend(heapq.merge(*(run.rows() for run in runs[-_MOST_RUNS:])))
            runs[-_MOST_RUNS:] = [merged]
