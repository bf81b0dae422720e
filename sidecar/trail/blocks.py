"""A closed file: blocks of whole lines, each a zstd frame, and then their index. `zstd -dc` reads it."""

import io
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, Final, NamedTuple

import zstandard

from sidecar.trail.entry import Entry
from sidecar.trail.folder import Folder, Range
from sidecar.trail.index import FOOTER_BYTES, BadIndex, Index, IndexBuilder, Query, contents_range

SUFFIX: Final = ".zst"
ZSTD_MAGIC: Final = b"\x28\xb5\x2f\xfd"

# A question costs a whole block for each event that it finds. Larger ones would pack only a little better.
_BLOCK_BYTES: Final = 128 * 1024
_LEVEL: Final = 3
# zstd unpacks a byte to at most 32 KiB, so this bounds the memory that a hostile file can take.
_FEED_BYTES: Final = 2048
_GZIP_WBITS: Final = 31


class BlockWriter:
    """Writes a closed file from its first byte on. Each line must end in a newline."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
        self._index = IndexBuilder()
        self._lines: list[bytes] = []
        self._bytes = 0

    def add(self, line: bytes, entry: Entry | None = None) -> None:
        self._index.add_line(line, entry)
        self._lines.append(line)
        self._bytes += len(line)
        if self._bytes >= _BLOCK_BYTES:
            self._write_block()

    def finish(self) -> None:
        if self._lines:
            self._write_block()
        self._file.write(self._index.frame())

    def _write_block(self) -> None:
        packed = self._compressor.compress(b"".join(self._lines))
        self._file.write(packed)
        self._index.end_block(len(self._lines), len(packed))
        self._lines, self._bytes = [], 0


class BadFrame(ValueError):
    """Compressed data is damaged, or ends in the middle of a frame."""


def unpacked(chunks: Iterable[bytes], is_gzip: bool = False) -> Iterator[bytes]:
    """The content of any zstd frames or gzip members, in pieces. Raises BadFrame."""
    decompressor = zstandard.ZstdDecompressor()
    frame: Any = None
    for chunk in chunks:
        for start in range(0, len(chunk), _FEED_BYTES):
            packed = chunk[start : start + _FEED_BYTES]
            while packed:
                frame = frame or (
                    zlib.decompressobj(_GZIP_WBITS) if is_gzip else decompressor.decompressobj()
                )
                try:
                    if piece := frame.decompress(packed):
                        yield piece
                except (zstandard.ZstdError, zlib.error) as error:
                    raise BadFrame(str(error)) from None
                packed, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise BadFrame(f"it ends in the middle of a {'gzip member' if is_gzip else 'zstd frame'}")


class Excerpt(NamedTuple):
    """The lines of one block that can match a query."""

    block: Range
    first_line: int  # the number of the block's first line in its file, from 1
    wanted: list[int] | None  # places in the block, or None for all

    def runs(self, packed: bytes) -> Iterator[tuple[int, list[bytes]]]:
        """Each run of lines, behind the number of its first. Raises BadFrame."""
        lines = io.BytesIO(b"".join(unpacked([packed]))).readlines()
        if self.wanted is None:
            yield self.first_line, lines
        for place in self.wanted or ():
            yield self.first_line + place, lines[place : place + 1]


def find_excerpts(folder: Folder, sizes: Mapping[str, int], query: Query) -> dict[str, list[Excerpt]]:
    """What to read of each closed file. One that is left out has no sound index, and must be read in full.

    Each step asks for its ranges of all files at once, since the folder may be far away.
    """
    indexes = read_indexes(folder, sizes)
    relevant = {name: index for name, index in indexes.items() if any(map(query.overlaps, index.blocks))}
    keys = query.keys()
    buckets = folder.read_many(index.bucket_range(key) for index in relevant.values() for key in keys)
    found: dict[str, list[Excerpt]] = {name: [] for name in indexes.keys() - relevant.keys()}
    for name, index in relevant.items():
        own_buckets = {key: next(buckets) for key in keys}
        with suppress(BadIndex):
            found[name] = list(_excerpts(index, query, own_buckets))
    return found


def read_indexes(folder: Folder, sizes: Mapping[str, int]) -> dict[str, Index]:
    names = [name for name, size in sizes.items() if name.endswith(SUFFIX) and size >= FOOTER_BYTES]
    footers = folder.read_many(Range(name, sizes[name] - FOOTER_BYTES, FOOTER_BYTES) for name in names)
    ends, indexes = [], {}
    for name, footer in zip(names, footers, strict=True):
        with suppress(BadIndex):
            ends.append(contents_range(name, footer, sizes[name]))
    for end, data in zip(ends, folder.read_many(ends), strict=True):
        with suppress(BadIndex):
            indexes[end.name] = Index(end.name, data, sizes[end.name])
    return indexes


def _excerpts(index: Index, query: Query, buckets: Mapping[str, bytes]) -> Iterator[Excerpt]:
    wanted: dict[int, list[int]] = defaultdict(list)
    for line in sorted({line for key, bucket in buckets.items() for line in index.lines_with(key, bucket)}):
        place = bisect_right(index.first_lines, line) - 1
        wanted[place].append(line - index.first_lines[place])
    for place in wanted if buckets else range(len(index.blocks)):
        if query.overlaps(index.blocks[place]):
            yield Excerpt(index.block_range(place), index.first_lines[place] + 1, wanted.get(place))
