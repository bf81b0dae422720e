"""The index of a closed file, which tells a reader the lines that can match its question. No I/O.

Version 1 is the payload of a zstd skippable frame behind the file's blocks. So standard tools pass over it,
and the digest that covers the events covers their index too.

    buckets     32-bit postings. Each has the high bits of a key's hash, and a line's number in the low bits.
    contents    the size, line count and time span of each block, and the size and CRC of each bucket
    footer      the size and CRC of the contents, and the version

A key is an audit ID or an object's name, and its hash chooses the bucket. A look-up may give too many
lines, but never too few. Whatever fails a check raises BadIndex, and the file is then read in full.
"""

import math
import struct
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Final

import msgspec

from sidecar.audit.annotations import OWN_EVENT
from sidecar.trail.bodies import listed_items, object_name
from sidecar.trail.entry import Entry
from sidecar.trail.folder import Range
from sidecar.trail.formats.event import exact_entry
from sidecar.trail.index_model import Block, Bucket, Contents

_VERSION: Final = b"audit-index-v1"
_FOOTER: Final = struct.Struct(f"<II{len(_VERSION)}s")
FOOTER_BYTES: Final = _FOOTER.size
_FRAME_HEAD: Final = struct.Struct("<II")
_SKIPPABLE_MAGIC: Final = 0x184D2A50
_POSTINGS_IN_BUCKET: Final = 256
_YEAR_1: Final = -62_135_596_800
_YEAR_10000: Final = 253_402_300_800

_ANY_ID: Final = "*id"
_ANY_OBJECT: Final = "*name"


@dataclass(frozen=True, kw_only=True)
class Query:
    """What a reader may be spared. It still gets some other events, so it must filter for itself.

    With `names` it also gets each loss, and each deletecollection that does not list its objects.
    """

    since: datetime | None = None
    until: datetime | None = None
    audit_ids: Collection[str] = ()
    names: Collection[str] = ()

    def keys(self) -> list[str]:
        """A matching line has one of these. Empty if any line can match."""
        if self.audit_ids:
            return [_ANY_ID, *(f"id:{each}" for each in self.audit_ids)]
        return [_ANY_OBJECT, *(f"name:{each}" for each in self.names)] if self.names else []

    def overlaps(self, block: Block) -> bool:
        is_too_early = self.since is not None and block.latest < self.since.timestamp()
        is_too_late = self.until is not None and block.earliest > self.until.timestamp()
        return not (is_too_early or is_too_late)


EVERYTHING: Final = Query()


class BadIndex(ValueError):
    """The file has no index, or one that is damaged or of a later version."""


class IndexBuilder:
    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._postings: list[tuple[int, int]] = []  # a key's hash, and a line's number from 0
        self._lines = 0
        self._times: list[float] = []  # in the block that is being filled

    def add_line(self, line: bytes, entry: Entry | None) -> None:
        """`entry` is the line's event, if the caller has decoded it already."""
        try:
            entry = entry or exact_entry(line)
        except (ValueError, RecursionError):
            keys = [_ANY_ID, _ANY_OBJECT]  # the reader may be able to repair it
            self._times += (-math.inf, math.inf)
        else:
            keys = _keys_of(entry)
            self._times.append(entry.time.timestamp())
        for key in keys:
            self._postings.append((_hash(key), self._lines))
        self._lines += 1

    def end_block(self, lines: int, packed_bytes: int) -> None:
        self._blocks.append(Block(packed_bytes, lines, min(self._times), max(self._times)))
        self._times = []

    def frame(self) -> bytes:
        line_bits = self._lines.bit_length()
        buckets: list[list[int]] = [[] for _ in range(len(self._postings) // _POSTINGS_IN_BUCKET + 1)]
        for hashed, number in self._postings:
            buckets[hashed % len(buckets)].append(hashed >> line_bits << line_bits | number)
        packed = [struct.pack(f"<{len(bucket)}I", *bucket) for bucket in buckets]
        contents = msgspec.msgpack.encode(
            Contents(self._blocks, [Bucket(len(each), zlib.crc32(each)) for each in packed])
        )
        payload = b"".join([*packed, contents, _FOOTER.pack(len(contents), zlib.crc32(contents), _VERSION)])
        return _FRAME_HEAD.pack(_SKIPPABLE_MAGIC, len(payload)) + payload


def contents_range(name: str, footer: bytes, file_bytes: int) -> Range:
    """Where the contents and the footer are, which together make an Index."""
    if len(footer) != FOOTER_BYTES or not footer.endswith(_VERSION):
        raise BadIndex
    length = _FOOTER.unpack(footer)[0] + FOOTER_BYTES
    if length > file_bytes:
        raise BadIndex
    return Range(name, file_bytes - length, length)


class Index:
    def __init__(self, name: str, end_of_file: bytes, file_bytes: int) -> None:
        self._name = name
        packed, footer = end_of_file[:-FOOTER_BYTES], end_of_file[-FOOTER_BYTES:]
        try:
            contents = msgspec.msgpack.decode(packed, type=Contents)
        except msgspec.DecodeError:
            raise BadIndex from None
        self.blocks, self._buckets = contents.blocks, contents.buckets
        self._block_starts = [0, *accumulate(block.packed_bytes for block in self.blocks)]
        self.first_lines = [0, *accumulate(block.lines for block in self.blocks)]
        first_bucket = self._block_starts[-1] + _FRAME_HEAD.size
        self._bucket_starts = list(
            accumulate((bucket.packed_bytes for bucket in self._buckets), initial=first_bucket)
        )
        fits_the_file = self._bucket_starts[-1] + len(end_of_file) == file_bytes
        if not (self._buckets and fits_the_file and zlib.crc32(packed) == _FOOTER.unpack(footer)[1]):
            raise BadIndex
        if not all(_is_a_time(block.earliest) and _is_a_time(block.latest) for block in self.blocks):
            raise BadIndex

    def block_range(self, place: int) -> Range:
        return Range(self._name, self._block_starts[place], self.blocks[place].packed_bytes)

    def bucket_range(self, key: str) -> Range:
        place = _hash(key) % len(self._buckets)
        return Range(self._name, self._bucket_starts[place], self._buckets[place].packed_bytes)

    def lines_with(self, key: str, bucket: bytes) -> Iterator[int]:
        """The numbers, from 0, of the lines that may have the key. `bucket` is its `bucket_range`."""
        hashed, line_bits = _hash(key), self.first_lines[-1].bit_length()
        if len(bucket) % 4 or zlib.crc32(bucket) != self._buckets[hashed % len(self._buckets)].crc:
            raise BadIndex
        high_bits = hashed >> line_bits << line_bits
        for (posting,) in struct.iter_unpack("<I", bucket):
            if 0 <= posting - high_bits < self.first_lines[-1]:
                yield posting - high_bits


def _is_a_time(seconds: float) -> bool:
    """Infinity stands for a line without a time. Any other must fit a datetime."""
    return math.isinf(seconds) or _YEAR_1 <= seconds < _YEAR_10000


def _keys_of(entry: Entry) -> list[str]:
    keys = [f"id:{entry.audit_id}"]
    if entry.verb == "deletecollection":
        items = listed_items(entry)
        keys += [_ANY_OBJECT] if items is None else [f"name:{item.metadata.name}" for item in items]
    if name := object_name(entry):
        keys.append(f"name:{name}")
    if entry.annotations.get(OWN_EVENT) == "loss":
        keys.append(_ANY_OBJECT)
    return keys


def _hash(key: str) -> int:
    return zlib.crc32(key.encode(errors="replace"))
