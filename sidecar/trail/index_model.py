"""The table of contents of a closed file, as it is stored in MessagePack."""

from msgspec import Struct


class Block(Struct, array_like=True, gc=False):
    """One zstd frame of whole lines."""

    packed_bytes: int
    lines: int
    earliest: float  # of its events' stageTimestamps, in seconds since 1970
    latest: float


class Bucket(Struct, array_like=True, gc=False):
    packed_bytes: int
    crc: int


class Contents(Struct, array_like=True):
    blocks: list[Block]
    buckets: list[Bucket]
